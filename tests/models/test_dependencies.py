"""pyproject.toml declares the libraries that the source imports."""

import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_every_imported_library_is_declared():
    groups = [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]
    declared = {canonicalize_name(Requirement(line).name) for group in groups for line in group}
    source = "".join(
        path.read_text()
        for path in (ROOT / "src").rglob("*.py")
        if path.parent.name != "worker-scripts"  # these run in other environments
    )
    imports = re.findall(r"(?m)^ *(?:from (\w+)\S* import |import (\w+)(?:\S*$|\S* as ))", source)
    modules = {"".join(names) for names in imports} - {*sys.stdlib_module_names}
    installed = packages_distributions()
    assert "numpy" in modules
    assert not {
        module
        for module in modules & {*installed}
        if not declared & {*map(canonicalize_name, installed[module])}
    }


def test_an_intel_mac_is_not_asked_for_torch():
    mac = {"sys_platform": "darwin", "platform_machine": "x86_64"}
    needed = map(Requirement, PROJECT["dependencies"])
    names = {each.name for each in needed if not each.marker or each.marker.evaluate(mac)}
    assert not names & {"accelerate", "torch", "torchaudio"}
