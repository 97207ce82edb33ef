"""Short keys for settings, arrays and code, so that nothing stale is ever reused."""

import ast
import dataclasses
import dis
import hashlib
import inspect
import json
import linecache
import re
import sys
import sysconfig
import textwrap
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache, partial
from importlib import import_module
from pathlib import PurePath
from typing import Any

import numpy as np
from pydantic import BaseModel

_LIBRARY_FOLDERS = re.compile(rf"^{re.escape(sysconfig.get_path('stdlib'))}|[\\/](site|dist)-packages[\\/]")
# These decide who does the work, never its result, and their globals change while it runs.
_SCHEDULING = ("medai_nb.distributed", "medai_nb.threads", "medai_nb.progress")
_WITHOUT_STATE = ("medai_nb.", "typing", "logging", "threading", "pydantic")  # none that shapes a result
DEPTH = 4  # to which other objects are opened: they may refer to anything, and to each other


class KeyedByUse:
    """A method of such an object counts by the attributes that it reaches, so that editing another leaves its key."""


def fingerprint(*things: Any) -> str:
    """A key that changes when any of `things` does.

    A function or class counts by its syntax tree, without comments, docstrings or layout, and by all that it
    names, in turn: in a notebook, in this package or in the user's own modules. Other libraries' code counts by name.
    An object with a `key` counts by it, and any other by its attributes.
    """
    digest = hashlib.sha256()
    for part in _parts(things, seen=set()):
        digest.update(part if isinstance(part, bytes) else part.encode())
        digest.update(b"\0")
    return digest.hexdigest()[:16]


def _parts(thing: Any, seen: set[int], depth: int = DEPTH) -> Iterator[str | bytes]:
    if thing is None or isinstance(thing, str | bytes | int | float | range):
        yield repr(thing)
    elif isinstance(thing, PurePath):  # importing fastai changes a path's repr
        yield str(thing)
    elif isinstance(thing, np.ndarray | np.generic):
        yield f"{thing.dtype}{thing.shape}" if thing.dtype.kind in "biuf" else "text"
        yield thing.tobytes() if thing.dtype.kind in "biuf" else json.dumps(thing.tolist(), default=str)
    elif isinstance(thing, list | tuple | set | frozenset):
        yield f"[{len(thing)}"
        for item in sorted(thing, key=repr) if isinstance(thing, set | frozenset) else thing:
            yield from _parts(item, seen, depth)
    elif inspect.ismodule(thing):
        yield thing.__name__
    elif inspect.isclass(thing):
        yield from _code_parts(thing, seen)
    elif not inspect.ismethod(thing) and inspect.isfunction(function := inspect.unwrap(thing)):
        yield from _code_parts(function, seen)
    elif (state := _state(thing)) is not None:
        yield from _parts(state, seen, depth)
    else:
        is_opened = depth and not type(thing).__module__.startswith(_WITHOUT_STATE)
        yield from _parts((type(thing), getattr(thing, "__dict__", None) if is_opened else None), seen, depth - 1)


def _state(thing: Any) -> Any:
    """What stands for an object that is neither plain data nor code, where its attributes would not do."""
    if isinstance(thing, Mapping):
        return list(thing.items())
    if isinstance(thing, re.Pattern):
        return thing.pattern, thing.flags
    if isinstance(thing, partial):
        return thing.func, thing.args, thing.keywords
    if inspect.ismethod(thing) and isinstance(thing.__self__, KeyedByUse):
        return _attributes_reached(thing.__self__, thing.__name__)
    if inspect.ismethod(thing):
        return thing.__self__, thing.__func__
    if isinstance(getattr(thing, "key", None), str):
        return thing.key
    if isinstance(thing, BaseModel):
        return thing.model_dump()
    if dataclasses.is_dataclass(thing):
        return type(thing), [getattr(thing, field.name) for field in dataclasses.fields(thing)]
    if hasattr(thing, "state_dict"):  # a torch module
        return type(thing), repr(thing), thing.state_dict()
    if hasattr(thing, "detach"):  # a tensor
        return thing.detach().cpu().float().numpy()
    if hasattr(thing, "to_numpy"):  # a pandas table or column
        return thing.to_numpy()
    if inspect.isroutine(thing) or isinstance(thing, np.ufunc):
        return thing.__name__
    return (type(thing), vars(thing)) if isinstance(thing, KeyedByUse) else None


def _attributes_reached(owner: Any, method: str) -> Any:
    """Every definition of each attribute that the method reads from `self`, or the whole owner if it passes that on."""
    found: dict[str, list[Any]] = {}
    waiting = [method]
    while waiting:
        if (name := waiting.pop()) not in found:
            definitions = [vars(place)[name] for place in (owner, *type(owner).__mro__) if name in vars(place)]
            found[name] = [_function_of(one) for one in definitions]
            for function in (_function_of(one) for one in definitions if not isinstance(one, staticmethod)):
                names = _read_from_self(inspect.unwrap(function).__code__) if inspect.isfunction(function) else []
                if names is None:
                    return owner
                waiting += names
    return sorted(found.items())


@lru_cache(maxsize=4096)
def _read_from_self(code: Any) -> list[str] | None:
    """The attributes that a method takes from `self` or `super()`. None if `self` is also used in another way."""
    try:
        nodes = list(ast.walk(ast.parse(_syntax(code))))
    except (OSError, SyntaxError):  # there is no source
        return None
    if not code.co_argcount:
        return None
    own = code.co_varnames[0]
    reads = [(ast.unparse(node.value), node.attr) for node in nodes if isinstance(node, ast.Attribute)]
    uses = sum(isinstance(node, ast.Name) and node.id == own for node in nodes)
    if uses > sum(source == own for source, _ in reads):
        return None
    return [name for source, name in reads if source == own or source.startswith("super(")]


def _code_parts(code: Any, seen: set[int]) -> Iterator[str | bytes]:
    yield code.__qualname__
    if not _is_followed(code.__module__) or id(code) in seen:
        return
    seen.add(id(code))
    if inspect.isclass(code):
        # inspect.getsource fails on a class defined in a cell, but works on its methods.
        members = {name: _function_of(value) for name, value in vars(code).items() if _is_written(name, value)}
        yield from _parts((code.__bases__, members), seen)
    elif linecache.getlines(code.__code__.co_filename, code.__globals__):
        yield _syntax(code.__code__)
        yield from _parts(_named_values(code), seen)
    else:  # typed at a bare prompt, or generated: there is no source
        yield code.__code__.co_code
        constants = [value for value in code.__code__.co_consts if not inspect.iscode(value)]
        yield from _parts((constants, _named_values(code)), seen)


def _is_followed(module: str | None) -> bool:
    if module == "__main__" or str(module).partition(".")[0] == "medai_nb":
        return module not in _SCHEDULING
    file = getattr(sys.modules.get(str(module)), "__file__", None)
    return bool(file and not _LIBRARY_FOLDERS.search(file))


def _is_written(name: str, value: Any) -> bool:
    """Methods and class constants, without the bookkeeping that Python adds to a class."""
    return inspect.isfunction(_function_of(value)) or not name.startswith("_")


def _function_of(attribute: Any) -> Any:
    if isinstance(attribute, cached_property):
        return attribute.func
    return getattr(attribute, "fget", None) or getattr(attribute, "__func__", None) or attribute


@lru_cache(maxsize=4096)
def _syntax(code: Any) -> str:
    source = textwrap.dedent(inspect.getsource(code))
    try:
        tree = ast.parse(source)
    except SyntaxError:  # a lambda's lines need not be a whole statement
        return source
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(tree)


def _named_values(function: Any) -> list[Any]:
    """The defaults, closure, globals and imports that a function reads, and what it takes from modules among them."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    closure = [cell.cell_contents for name, cell in cells if name != "__class__"]  # that one only serves super()
    names, attributes, imports = _names(function.__code__)
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    values += [_imported(module, name) for module, name in imports if _is_followed(module)]
    modules = [value for value in closure + values if inspect.ismodule(value) and _is_followed(value.__name__)]
    values += [vars(module)[name] for module in modules for name in attributes if name in vars(module)]
    return [function.__defaults__, function.__kwdefaults__, closure, values]


def _imported(module: str, name: str) -> Any:
    return getattr(__import__(module, fromlist=[name]), name) if name else import_module(module)


@lru_cache(maxsize=4096)
def _names(code: Any) -> tuple[list[str], list[str], list[tuple[str, str]]]:
    """The globals, attributes and (module, name) imports in compiled code. `job.fold` is not the notebook's `fold`."""
    names: set[str] = set()
    attributes: set[str] = set()
    imports: set[tuple[str, str]] = set()
    module = ""
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.add(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            attributes.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            imports.add((module := step.argval, ""))
        elif step.opname == "IMPORT_FROM":
            imports.add((module, step.argval))
    for inner in filter(inspect.iscode, code.co_consts):
        inner_names, inner_attributes, inner_imports = _names(inner)
        names.update(inner_names)
        attributes.update(inner_attributes)
        imports.update(inner_imports)
    return sorted(names), sorted(attributes), sorted(imports)
