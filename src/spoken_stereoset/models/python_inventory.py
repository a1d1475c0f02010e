"""The code and weights that a user's Python file stands on."""

import ast
import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from pydantic import JsonValue

from spoken_stereoset.files import file_digest, json_digest, user_path

_WEIGHTS = {".bin", ".ckpt", ".gguf", ".h5", ".msgpack", ".nemo", ".npz", ".onnx", ".pkl"}
_WEIGHTS |= {".pt", ".pth", ".safetensors", ".tar"}
_CONFIGS = {".toml", ".yaml", ".yml"}
# A model may well write to such a file, and could then never resume.
_LOGS = {".log", ".jsonl", ".out"}


def take_inventory(file: Path, loaded: Iterable[Path], settings: JsonValue) -> dict[str, JsonValue]:
    """Digests of the file with the modules that it imports, and of the weights that they name."""
    trees = with_neighbours(file, loaded)
    nodes = (node for tree in trees.values() for node in ast.walk(tree))
    written = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    given, digest_of = set(_texts(settings)), cache(file_digest)
    weights = {
        (name, path.name, digest_of(path.resolve()))
        for name in written | given
        if name.strip("./~")  # those alone are mostly no paths
        for base in (Path(), file.parent)
        for path in _model_files(base / user_path(name), is_setting=name in given)
    }
    return {
        "code": json_digest(sorted((path.name, file_digest(path)) for path in trees)),
        "weights": json_digest(sorted(weights)) if weights else None,
    }


def with_neighbours(file: Path, loaded: Iterable[Path]) -> dict[Path, ast.AST]:
    trees: dict[Path, ast.AST] = {}
    waiting = [file, *loaded]
    while waiting:
        if (path := waiting.pop()) not in trees and path.is_file():
            try:
                trees[path] = ast.parse(path.read_bytes())
            except SyntaxError:  # Python reports it, if the file is ever imported
                trees[path] = ast.Pass()
            waiting += _imported(trees[path], path, file.parent)
    return trees


def _imported(tree: ast.AST, source: Path, root: Path) -> Iterator[Path]:
    """Each file that an import could mean, including imports inside functions."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for alias in node.names:
            place = source.parents[level - 1] if level else root
            for part in filter(None, f"{package}.{alias.name}".split(".")):
                place /= part
                yield from (place.with_suffix(".py"), place / "__init__.py")


def _texts(value: JsonValue) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def _model_files(place: Path, is_setting: bool) -> list[Path]:
    """A setting that names a path surely means it. A text in the code may do so by chance."""
    # Unlike pathlib's, these take any text, such as a long prompt, as a name that is not there.
    if os.path.isdir(place):  # noqa: PTH112
        files = [path for path in place.glob("**/*" if is_setting else "*") if path.is_file()]
        kinds = {*_WEIGHTS, *_CONFIGS, ".json"} if any(f.suffix in _WEIGHTS for f in files) else ()
        return [path for path in files if path.suffix in kinds]
    counts = place.suffix not in _LOGS if is_setting else place.suffix in _WEIGHTS | _CONFIGS
    return [place] if counts and os.path.isfile(place) else []  # noqa: PTH113
