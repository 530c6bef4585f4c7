"""Users' own methods: from a file, or from an installed package's entry point."""

import ast
import importlib.util
import inspect
import sys
from hashlib import sha256
from importlib import metadata
from pathlib import Path

from rolloutbench.errors import InputError, suggest
from rolloutbench.methods.base import Method
from rolloutbench.methods.stack import describe

ENTRY_POINTS = "rolloutbench.methods"

_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def from_file(reference: str) -> tuple[str, type[Method]]:
    """`my.py:Mine`. Gives the class and its name."""
    file, _, name = reference.rpartition(":")
    if not file:
        raise InputError(f"{reference}: name the method's class too, as in {reference}:Mine")
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise InputError(f"{file}: no such method file")
    key = "rolloutbench_method_" + _digest(bytes(path) + path.read_bytes())
    if key not in sys.modules:
        spec = importlib.util.spec_from_file_location(key, path)
        if spec is None:
            raise InputError(f"{file}: a method's file must end in .py")
        module = sys.modules[key] = importlib.util.module_from_spec(spec)
        sys.path.append(str(path.parent))  # for the modules beside it
        try:
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        except Exception as error:
            del sys.modules[key]
            raise InputError(f"{file} could not be imported: {describe(error)}") from None
    found = vars(sys.modules[key])
    if name not in found:
        own = [each for each, kind in found.items() if _is_method(kind) and kind is not Method]
        hint = suggest(name, own) if own else "it defines no subclass of Method"
        raise InputError(f'{file} has no "{name}": {hint}')
    return name, _checked(found[name], reference)


def installed() -> dict[str, metadata.EntryPoint]:
    return {point.name.lower(): point for point in metadata.entry_points(group=ENTRY_POINTS)}


def from_entry_point(point: metadata.EntryPoint) -> type[Method]:
    try:
        kind = point.load()
    except Exception as error:
        raise InputError(f"method {point.name} could not be imported: {describe(error)}") from None
    return _checked(kind, point.value)


def code_digest(kind: type[Method]) -> str | None:
    """Of the code in the method's file. Comments, docstrings and layout do not count."""
    if (source := _source(kind)) is None:
        return None
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            del node.body[0]
    return _digest(ast.unparse(tree).encode())


def file_digest(kind: type[Method]) -> str | None:
    """Of the file's bytes, which is what the first release recorded."""
    return None if (source := _source(kind)) is None else _digest(source)


def _source(kind: type[Method]) -> bytes | None:
    try:
        return Path(inspect.getsourcefile(kind) or "").read_bytes()
    except (OSError, TypeError):
        return None


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:16]


def _is_method(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, Method)


def _checked(kind: object, reference: str) -> type[Method]:
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise InputError(f"{reference} is not a subclass of rolloutbench.methods.Method")
    return kind
