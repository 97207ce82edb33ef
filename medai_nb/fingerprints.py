"""Short keys for settings, arrays and code, so that nothing stale is ever reused."""

import ast
import dataclasses
import dis
import hashlib
import inspect
import json
import linecache
import textwrap
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
from pydantic import BaseModel


def fingerprint(*things: Any) -> str:
    """A key that changes when any of `things` does.

    A function or class counts by its syntax tree, without comments, docstrings or layout, and by the globals that
    it names, in turn. Functions and classes imported from elsewhere count by name. An object with a `key` counts by it.
    """
    digest = hashlib.sha256()
    for part in _parts(things, home=None, seen=set()):
        digest.update(part if isinstance(part, bytes) else part.encode())
        digest.update(b"\0")
    return digest.hexdigest()[:16]


def _parts(thing: Any, home: str | None, seen: set[int]) -> Iterator[str | bytes]:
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
            yield from _parts(item, home, seen)
    elif inspect.ismodule(thing):
        yield thing.__name__
    elif inspect.isclass(thing) or inspect.isfunction(inspect.unwrap(thing)):
        yield from _code_parts(thing if inspect.isclass(thing) else inspect.unwrap(thing), home, seen)
    else:
        yield from _parts(_state(thing), home, seen)


def _state(thing: Any) -> Any:
    """What stands for an object that is neither plain data nor code."""
    if isinstance(thing, Mapping):
        return list(thing.items())
    if isinstance(thing, partial):
        return thing.func, thing.args, thing.keywords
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
    return type(thing), getattr(thing, "__dict__", None) if type(thing).__module__ == "__main__" else None


def _code_parts(code: Any, home: str | None, seen: set[int]) -> Iterator[str | bytes]:
    yield code.__qualname__
    own = code.__module__ in ("__main__", home or code.__module__)
    if not own or id(code) in seen:
        return
    seen.add(id(code))
    if inspect.isclass(code):
        # inspect.getsource fails on a class defined in a cell, but works on its methods.
        members = {name: _function_of(value) for name, value in vars(code).items() if _is_written(name, value)}
        yield from _parts((code.__bases__, members), code.__module__, seen)
    elif linecache.getlines(code.__code__.co_filename, code.__globals__):
        yield _syntax(code)
        yield from _parts(_named_values(code), code.__module__, seen)
    else:  # typed at a bare prompt, or generated: there is no source
        yield code.__code__.co_code
        constants = [value for value in code.__code__.co_consts if not inspect.iscode(value)]
        yield from _parts((constants, _named_values(code)), code.__module__, seen)


def _is_written(name: str, value: Any) -> bool:
    """Methods and class constants, without the bookkeeping that Python adds to a class."""
    return inspect.isfunction(_function_of(value)) or not name.startswith("_")


def _function_of(attribute: Any) -> Any:
    return getattr(attribute, "fget", None) or getattr(attribute, "__func__", None) or attribute


def _syntax(function: Any) -> str:
    source = textwrap.dedent(inspect.getsource(function))
    try:
        tree = ast.parse(source)
    except SyntaxError:  # a lambda's lines need not be a whole statement
        return source
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return ast.unparse(tree)


def _named_values(function: Any) -> list[Any]:
    """The defaults, closure and globals that a function reads."""
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    names = sorted(set(_global_names(function.__code__)) & function.__globals__.keys())
    return [function.__defaults__, function.__kwdefaults__, closure, [function.__globals__[name] for name in names]]


def _global_names(code: Any) -> Iterator[str]:
    # co_names would also list attributes, and `job.fold` must not count as the notebook's `fold`.
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if inspect.iscode(constant):
            yield from _global_names(constant)
