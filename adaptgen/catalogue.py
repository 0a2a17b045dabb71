"""The models that ship. They are read and not run, so that listing them is instant."""

import ast
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import adaptgen_models
from adaptgen.display import Displayed


@dataclass(frozen=True)
class Entry:
    name: str
    description: str
    uses: list[str]
    """The slots, features and recipes that its file names."""
    path: Path


class Catalogue(list[Entry], Displayed):
    def __repr__(self) -> str:
        width = max(len(each.name) for each in self)
        return "\n".join(f"{each.name:{width}}  {each.description}" for each in self)

    def to_json(self) -> dict[str, Any]:
        return {"models": [vars(each) | {"path": str(each.path)} for each in self]}


def shipped_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(adaptgen_models.__file__).parent.glob("[a-z]*.py"))}


def models() -> Catalogue:
    """The models that ship: each has a `name`, a `description`, what it `uses` and its `path`."""
    return Catalogue(_entry(name, path) for name, path in shipped_models().items())


def _entry(name: str, path: Path) -> Entry:
    tree = ast.parse(path.read_bytes())
    called = {ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    uses = sorted(each.removeprefix("ag.") for each in called - {"ag.Model"} if each.startswith("ag."))
    return Entry(name, (ast.get_docstring(tree) or "").partition("\n")[0], uses, path)
