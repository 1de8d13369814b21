"""The Numba configuration of every compiled function in this package."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, cast

import numba
import numpy as np
from numba.core import event

from fieldseg.execution.progress import create_announcer

# Numba's type stubs omit the wrapper options.
_create_decorator = functools.partial(cast(Callable[..., Any], numba.njit), error_model="numpy", no_cfunc_wrapper=True)
widen_integer = cast(Callable[[int], int], np.int64)
"""In a kernel, converts to int64. Numba compiles a helper again for each other integer type or literal argument."""


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile on first use and cache on disk. The GIL is released, so Dask's threads scale."""
    return cast(F, _create_decorator(cache=True, nogil=True)(function))


def compile_in_place_kernel[F: Callable[..., Any]](function: F) -> F:
    """Like `compile_kernel`, for a function that neither creates nor returns an array.

    Without Numba's runtime, slices and calls do not update the atomic reference count of each array.
    """
    return cast(F, _create_decorator(cache=True, nogil=True, _nrt=False)(function))


def compile_helper[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call, and that neither creates nor returns an array."""
    return cast(F, _create_decorator(no_cpython_wrapper=True, _nrt=False)(function))


def compile_allocating_helper[F: Callable[..., Any]](function: F) -> F:
    """Like `compile_helper`, for a function that uses a list or creates an array."""
    return cast(F, _create_decorator(no_cpython_wrapper=True, _nrt=True)(function))


class _Announcer(event.Listener):
    def __init__(self) -> None:
        self._pending = [
            create_announcer("Compiling the vectoriser, which takes about 15 seconds. Later runs skip this.")
        ]

    def on_start(self, _: event.Event) -> None:
        while self._pending:
            self._pending.pop()()

    def on_end(self, _: event.Event) -> None:
        pass


def announce_compilation() -> AbstractContextManager[None]:
    return event.install_listener("numba:compile", _Announcer())
