"""Readies the interpreter for its snapshot, the last moment at which it can read a file."""

import ast
import contextlib
import gc
import io
import linecache
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.util import resolve_name
from types import ModuleType

# What the standard library imports by itself, part way through a common call.
_LATE_STANDARD_MODULES = (
    "_strptime",
    "_suggestions",
    "copy",
    "encodings.ascii",
    "encodings.cp1252",
    "encodings.idna",
    "encodings.latin_1",
    "encodings.unicode_escape",
    "encodings.utf_16",
    "encodings.utf_16_be",
    "encodings.utf_16_le",
    "encodings.utf_32",
    "encodings.utf_8_sig",
    "hashlib",
    "heapq",
    "unicodedata",
    "warnings",
)


def prepare() -> None:
    for name in _LATE_STANDARD_MODULES:
        _try_import(name)
    seen: set[str] = set()
    while unseen := [name for name in sys.modules if name not in seen]:
        seen.update(unseen)
        for name in unseen:
            if name.partition(".")[0] not in sys.stdlib_module_names:
                _complete(sys.modules[name])
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", write_through=True, line_buffering=True)
    # The collector then leaves these pages alone, and instances go on sharing them.
    gc.collect()
    gc.freeze()


def _complete(module: ModuleType) -> None:
    """Imports what the module's functions would, and keeps its lines for tracebacks."""
    path = getattr(module, "__file__", None)
    if not isinstance(path, str) or not (lines := linecache.getlines(path)):
        return
    # With no time of change, the entry is never checked against the file.
    linecache.cache[path] = (0, None, lines, path)
    for name in _imports_in_functions(ast.parse("".join(lines))):
        _try_import(name, module.__package__)


def _imports_in_functions(tree: ast.Module) -> Iterator[str]:
    functions = (node for node in ast.walk(tree) if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)))
    for node in (node for function in functions for node in ast.walk(function)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = "." * node.level + (f"{node.module}." if node.module else "")
            # Each name may be a submodule. If it is not, the attempt still imports its parent.
            yield from (parent + alias.name for alias in node.names)


def _try_import(name: str, package: str | None = None) -> None:
    # Such imports are often optional. One that is needed fails again, with a traceback, when its function runs.
    with contextlib.suppress(Exception):
        import_module(resolve_name(name, package))
