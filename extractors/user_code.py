"""What decides the rows of a user's extractor: its class, and the user's code and values that the class reaches."""

import ast
import dis
import hashlib
import linecache
import sys
import sysconfig
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_LIBRARIES = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))
_WRAPPED = ("func", "args", "keywords", "fget", "__func__", "__self__", "__wrapped__")
_TORCH_STATE = {"_parameters", "_buffers", "_modules"}


class UserCode:
    """`description` is a JSON value without comments, layout or addresses, so it is the same on any machine."""

    def __init__(self, extractor: type) -> None:
        self.package = extractor.__module__.partition(".")[0]
        self.modules: set[str] = set()
        self.description = self._describe(extractor, set(), ())

    def _describe(self, value: Any, used: set[str], within: tuple[int, ...]) -> Any:
        """`used` are the attributes that the code names; of a module or a library's object, no others count."""
        if isinstance(value, bool | int | float | str | bytes | Path | None):
            return value.name if isinstance(value, Path) else repr(value)
        if id(value) in within:
            return None
        if isinstance(value, FunctionType) and self._is_own(value.__globals__.get("__name__")):
            tree = _syntax_tree(value.__code__)
            used = {str(getattr(node, "attr", getattr(node, "name", ""))) for node in ast.walk(tree)}
            parts = self._function_parts(value, tree)
        else:
            parts = self._object_parts(value, used)
        described = {str(name): self._describe(part, used, (*within, id(value))) for name, part in parts.items()}
        return [str(getattr(value, "__name__", type(value).__name__)), described]

    def _function_parts(self, function: FunctionType, tree: ast.AST) -> dict[Any, Any]:
        parts = {name: part for name, part in function.__globals__.items() if name in _global_names(function.__code__)}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                parts[name] = cell.cell_contents
        for name in _imported_names(tree):
            with suppress(ImportError):  # it names a function or a value, and not a module
                if name.startswith(".") or self._is_own(name):
                    parts[f"import {name}"] = import_module(name, function.__globals__.get("__package__"))
        return parts | {"the code": ast.unparse(tree), "the defaults": [function.__defaults__, function.__kwdefaults__]}

    def _object_parts(self, value: Any, used: set[str]) -> dict[Any, Any]:
        if isinstance(value, type):
            own = {name: part for name, part in vars(value).items() if callable(part) or not name.startswith("__")}
            # Weight files are known by their hashes.
            return own | {"weights": None, "the bases": value.__bases__} if self._is_own(value.__module__) else {}
        if isinstance(value, ModuleType):
            return {name: part for name, part in vars(value).items() if name in used and self._is_own(value.__name__)}
        if isinstance(value, dict):
            return value
        if isinstance(value, list | tuple | set | frozenset):
            return dict(enumerate(value if isinstance(value, list | tuple) else sorted(value, key=repr)))
        if hasattr(value, "__array__"):
            array = value.detach().cpu().double().numpy() if hasattr(value, "detach") else value.__array__()
            return {"the values": hashlib.sha256(array.tobytes()).hexdigest()}
        if isinstance(value, partial | property | cached_property | MethodType) or hasattr(value, "__wrapped__"):
            return {name: getattr(value, name, None) for name in _WRAPPED}
        is_own, state = self._is_own(type(value).__module__), getattr(value, "__dict__", {})
        return {name: part for name, part in state.items() if is_own or name in used | _TORCH_STATE} | {0: type(value)}

    def _is_own(self, module: str | None) -> bool:
        top = (module or "builtins").partition(".")[0]
        if is_own := top == self.package or not is_installed(top):
            self.modules.add(str(module))
        return is_own


@cache
def is_installed(package: str) -> bool:
    if package == "__main__":
        return False
    with suppress(ValueError):  # a module that was made in memory
        if package not in ("pipeline", *sys.stdlib_module_names) and (spec := find_spec(package)):
            return str([*(spec.submodule_search_locations or ()), spec.origin][0]).startswith(_LIBRARIES)
    return True


@cache
def _global_names(code: CodeType) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return names.union(*(_global_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _imported_names(tree: ast.AST) -> list[str]:
    names = [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)):
        source = "." * node.level + (node.module or "")
        names += [source, *(f"{source}{'.' * bool(node.module)}{alias.name}" for alias in node.names)]
    return names


@cache
def _syntax_tree(code: CodeType) -> ast.AST:
    """Read once, so that a later edit to the file does not pass for the code that is loaded."""
    linecache.checkcache(code.co_filename)
    for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))):
        first: Any = next(iter(getattr(node, "decorator_list", [])), node)
        if isinstance(node, ast.FunctionDef | ast.Lambda) and first.lineno == code.co_firstlineno:
            if isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
                node.body = node.body[1:]
            return node
    if code.co_filename == "<string>" and code.co_name.startswith("__"):  # a dataclass's generated method
        return ast.Pass()
    raise OSError(f"there is no source of {code.co_qualname}")
