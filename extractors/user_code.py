"""The code that decides the rows of a user's extractor: its class, and what that uses from the user's own files."""

import ast
import inspect
import sys
import sysconfig
import textwrap
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path

_LIBRARIES = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


class UserCode:
    """It is read from the files, without their comments and layout, so its key is the same on any machine."""

    def __init__(self, extractor: type) -> None:
        self.package = extractor.__module__.partition(".")[0]
        self.statements: set[tuple[str, str]] = set()  # each with its module
        self._follow(extractor.__module__, ast.parse(textwrap.dedent(inspect.getsource(extractor))).body[0])

    @property
    def uninstalled_modules(self) -> set[str]:
        return {module for module, _ in self.statements if not str(self._file(module)).startswith(_LIBRARIES)}

    def _follow(self, module: str, statement: ast.stmt) -> None:
        if (module, text := ast.unparse(statement)) in self.statements:
            return
        self.statements.add((module, text))
        nodes = list(ast.walk(statement))
        for node in nodes:
            if isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
                    self._follow_names(source, {alias.name for alias in node.names})
                    for alias in node.names if self._file(source) else ():
                        self._follow_names(f"{source}.{alias.name}", {"*"})
            elif isinstance(node, ast.Import):
                for alias in node.names:
                    self._follow_names(alias.name, {"*"})
        local = set() if not isinstance(statement, _DEFINITIONS) else _bound_by(nodes)
        self._follow_names(module, {node.id for node in nodes if isinstance(node, ast.Name)} - local)

    def _follow_names(self, module: str, names: set[str]) -> None:
        for statement in ast.parse(path.read_bytes()).body if (path := self._file(module)) else ():
            bound = {statement.name} if isinstance(statement, _DEFINITIONS) else _bound_by(list(ast.walk(statement)))
            if "*" in names or bound & (names | {"*"}):
                self._follow(module, statement)

    def _file(self, module: str) -> Path | None:
        """None for a library's module. Only the user's own packages are imported to find it."""
        top = module.partition(".")[0]
        with suppress(ImportError, ValueError, AttributeError):
            if top != self.package and (top == "pipeline" or str(_origin(top)).startswith(_LIBRARIES)):
                return None
            return path if (path := Path(_origin(module) or "")).suffix == ".py" else None
        return None


def _origin(module: str) -> str | None:
    return getattr(sys.modules.get(module), "__file__", None) or getattr(find_spec(module), "origin", None)


def _bound_by(nodes: list[ast.AST]) -> set[str]:
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    names |= {(node.asname or node.name).partition(".")[0] for node in nodes if isinstance(node, ast.alias)}
    return names | {node.arg for node in nodes if isinstance(node, ast.arg)}
