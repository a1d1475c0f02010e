"""The code and weights that a user's Python file stands on, found without running it."""

import ast
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import JsonValue

from spoken_stereoset.files import file_digest, json_digest, user_path
from spoken_stereoset.models.weights import folder_digest

_WEIGHTS = {".bin", ".ckpt", ".gguf", ".nemo", ".npz", ".onnx", ".pt", ".pth", ".safetensors"}


def take_inventory(file: Path, setting_values: Iterable[object]) -> dict[str, JsonValue]:
    """Digests of the file with the neighbours that it imports, and of the weights they name."""
    file = file.resolve()
    trees = with_neighbours(file)
    nodes = (node for tree in trees.values() for node in ast.walk(tree))
    written = (node.value for node in nodes if isinstance(node, ast.Constant))
    texts = (value for value in (*written, *setting_values) if isinstance(value, str))
    names = {text for text in texts if text.strip("./~")}  # those alone are mostly no paths
    places = {base / user_path(name) for name in names for base in (Path(), file.parent)}
    weights = {place.resolve() for place in places if _holds_weights(place)}
    digests = sorted(
        folder_digest(path) if path.is_dir() else file_digest(path) for path in weights
    )
    return {
        "code": json_digest(sorted(map(file_digest, trees))),
        "weights": json_digest(digests) if digests else None,
    }


def with_neighbours(file: Path) -> dict[Path, ast.AST]:
    trees: dict[Path, ast.AST] = {}
    waiting = [file]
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


def _holds_weights(place: Path) -> bool:
    """Other files are left out: a model may well write to one, such as its log."""
    # Unlike pathlib's, these take any text, such as a long prompt, as a name that is not there.
    if os.path.isdir(place):  # noqa: PTH112
        return any(path.suffix in _WEIGHTS for path in place.glob("*"))
    return place.suffix in _WEIGHTS and os.path.isfile(place)  # noqa: PTH113
