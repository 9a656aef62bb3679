"""Read the docstrings of the public names and of their members.

Python drops the string that follows an assignment, so the docstrings are read from the source.
"""

import ast
import dataclasses
import inspect
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from importlib.util import resolve_name
from itertools import pairwise
from pathlib import Path
from types import ModuleType


@dataclasses.dataclass(frozen=True)
class Definition:
    """A function, a class, a property or an assigned name, as the source has it."""

    name: str
    docstring: str
    statement: ast.stmt
    module: str

    @property
    def is_function(self) -> bool:
        """This says whether the name is a function or a method that is called, and not a property."""
        if not isinstance(self.statement, ast.FunctionDef | ast.AsyncFunctionDef):
            return False
        return not any("property" in ast.unparse(decorator) for decorator in self.statement.decorator_list)


def definition_of(module_name: str, name: str) -> Definition:
    """Return the definition of a name that a module exports, by following its imports."""
    module = import_module(module_name)
    body = _tree_of(module).body
    for statement in body:
        if isinstance(statement, ast.ImportFrom) and name in [alias.name for alias in statement.names]:
            source = resolve_name("." * statement.level + (statement.module or ""), module.__package__)
            return definition_of(source, name)
    return {each.name: each for each in _definitions_in(body, module_name)}[name]


@cache
def own_members(kind: type) -> list[Definition]:
    """Return the members in a class's own body that have no leading underscore.

    They include the attributes that its constructor gives a docstring.
    """
    if not kind.__module__.startswith("stepgraph."):
        return []
    node = definition_of(kind.__module__, kind.__name__).statement
    assert isinstance(node, ast.ClassDef)
    members = []
    for member in _definitions_in(node.body, kind.__module__):
        if member.name == "__init__":
            assert isinstance(member.statement, ast.FunctionDef)
            members += [each for each in _definitions_in(member.statement.body, kind.__module__) if each.docstring]
        else:
            members.append(member)
    return [each for each in members if not each.name.startswith("_")]


def _definitions_in(body: Sequence[ast.stmt], module: str) -> Iterator[Definition]:
    following = dict(pairwise(body))
    for statement in body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield Definition(statement.name, ast.get_docstring(statement) or "", statement, module)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            for each in target.elts if isinstance(target, ast.Tuple) else [target]:
                name = ast.unparse(each).removeprefix("self.")
                yield Definition(name, _string_in(following.get(statement)), statement, module)


def _string_in(statement: ast.stmt | None) -> str:
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant):
        return inspect.cleandoc(str(statement.value.value)).strip()
    return ""


@cache
def _tree_of(module: ModuleType) -> ast.Module:
    return ast.parse(_source_of(module))


def _source_of(module: ModuleType) -> str:
    """A package that imports its names lazily lists them in its stub."""
    path = Path(inspect.getfile(module))
    stub = path.with_suffix(".pyi")
    return (stub if stub.exists() else path).read_text(encoding="utf-8")
