"""Builds a user's file of kernels and host functions, and registers its operators."""

import hashlib
import os
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from . import _native
from ._registration import Registered

_EXTENSION = Path(_native.__file__)
_loaded: dict[str, SimpleNamespace] = {}
# A library takes its operators with it when it is collected.
_libraries: list[torch.library.Library] = []
_lock = threading.Lock()


def _run(command: list[str]) -> bytes:
    try:
        done = subprocess.run(command, capture_output=True, check=False)
    except FileNotFoundError:
        raise RuntimeError(
            f"load: there is no {command[0]}: install g++, or name a compiler in CXX"
        ) from None
    if done.returncode != 0:
        raise RuntimeError(f"load: {shlex.join(command)} failed:\n{done.stderr.decode(errors='replace')}")
    return done.stdout


def _build(source: Path, flags: Sequence[str]) -> Path:
    """The shared library of `source`, from the cache if nothing that it includes or links to has changed."""
    # The host functions only trace and launch, so optimizing them further would gain nothing.
    command = [*shlex.split(os.environ.get("CXX") or "c++"), "-std=c++20", "-O1", "-fPIC"]
    command += ["-isystem", str(_EXTENSION.parent / "include"), str(source), *flags]
    extension = _EXTENSION.stat()
    key = hashlib.sha256(repr((command, str(_EXTENSION), extension.st_size, extension.st_mtime_ns)).encode())
    key.update(_run([*command, "-E"]))

    folder = Path(_native.cache_folder() or tempfile.mkdtemp()) / "torch"
    library = folder / f"{key.hexdigest()[:32]}.so"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        # Ranks share the cache. A rename is atomic, so each finds a whole library or none.
        with tempfile.TemporaryDirectory(dir=folder) as aside:
            built = Path(aside) / library.name
            _run([*command, "-shared", str(_EXTENSION), "-o", str(built)])
            built.replace(library)
    return library


def _register(library: torch.library.Library, name: str, native: _native.Operator) -> Registered:
    def fake(*arguments: Any) -> Any:
        flat = [
            item
            for argument in arguments
            for item in (argument if isinstance(argument, list) else [argument])
        ]
        first = next(item for item in flat if isinstance(item, torch.Tensor))
        made = tuple(
            None if result is None else first.new_empty(result[0], dtype=result[1])
            for result in native.infer_results(*arguments)
        )
        return made if len(made) > 1 else made[0]

    parameters = ", ".join(f"{kind} a{place}" for place, kind in enumerate(native.parameter_types))
    results = ", ".join(["Tensor?" if name.endswith("_backward") else "Tensor"] * native.results)
    return Registered(library, f"{name}({parameters}) -> ({results})", native, fake)


def _differentiable_places(name: str, forward: _native.Operator, backward: _native.Operator) -> list[int]:
    places = [place for place, kind in enumerate(forward.parameter_types) if kind in ("Tensor", "Tensor?")]
    if backward.parameter_types != ["Tensor", *forward.parameter_types] or backward.results != len(places):
        raise TypeError(
            f"load: {name}_backward needs to take a gradient and then the arguments of {name}, "
            f"and to return {len(places)} gradients"
        )
    return places


def _wanted_only(backward: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        given, wanted = backward(*arguments[:-1]), arguments[-1]
        if len(wanted) == 1:
            return given
        return [gradient if want else None for gradient, want in zip(given, wanted, strict=True)]

    return call


def _register_all(namespace: str, natives: dict[str, _native.Operator]) -> SimpleNamespace:
    for name in natives:
        if not (name.isidentifier() and name.isascii()):
            raise ValueError(f"load: an operator is named {name!r}, and needs an identifier")
    gradients = {
        name: _differentiable_places(name, native, natives[f"{name}_backward"])
        for name, native in natives.items()
        if f"{name}_backward" in natives
    }
    library = torch.library.Library(namespace, "DEF")
    _libraries.append(library)
    operators = {name: _register(library, name, native) for name, native in natives.items()}
    for name, operator in operators.items():
        if name in gradients:
            backward = _wanted_only(operators[f"{name}_backward"].op)
            operator.differentiate(backward, [f"a{place}" for place in gradients[name]], keeps=())
        elif not name.endswith("_backward"):
            operator.refuse_gradient()
    return SimpleNamespace(**{name: operator.op for name, operator in operators.items()})


def load(source: str | os.PathLike[str], *, flags: Sequence[str] = ()) -> SimpleNamespace:
    """Builds a C++ file that defines `weft_define_operators`, and returns its operators as attributes.

    The compiler is $CXX or `c++`, and `flags` go to it. The build is kept in Weft's cache.
    """
    path = Path(source).resolve()
    if not path.is_file():
        raise FileNotFoundError(f"load: there is no file {path}")
    library = _build(path, flags)
    with _lock:
        if library.stem not in _loaded:
            # Each build has a namespace of its own, so an edited file can be loaded again.
            natives = _native.open_library(str(library))
            _loaded[library.stem] = _register_all(f"weft_{library.stem[:12]}", natives)
        return _loaded[library.stem]
