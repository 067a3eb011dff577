"""Compiled loops, and the cache of their code that all the ranks of a job share."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache

from qsoscan.files import take_lock

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile on first use, releasing the GIL so that reading can overlap inference."""
    # Not the whole of fastmath: that assumes away the NaNs and infinities of real data.
    fastmath = {"reassoc", "contract", "arcp", "nsz"}
    dispatcher: Any = numba.njit(nogil=True, fastmath=fastmath, error_model="numpy")(function)
    try:
        dispatcher._cache = SharedCache(function)
    except RuntimeError:  # neither the install nor the home directory can be written
        numba.config.CACHE_DIR = _private_scratch()  # type: ignore[attr-defined]
        dispatcher._cache = SharedCache(function)
    compile_or_load = dispatcher.compile

    def compile_and_unlock(signature: Any) -> Any:
        with dispatcher._cache.lock:
            return compile_or_load(signature)

    dispatcher.compile = compile_and_unlock
    return cast(Function, dispatcher)


class SharedCache(FunctionCache):
    """numba's cache, except that one process compiles while the others wait, and that it never serves stale code."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.lock = ExitStack()  # held from a miss to the end of the compilation

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        code = super().load_overload(sig, target_context)
        if code is None:
            path = Path(self.cache_path, f"{self._py_func.__module__}.{self._py_func.__name__}.lock")
            with suppress(OSError):
                take_lock(self.lock.enter_context(path.open("w")), wait=True)
            code = super().load_overload(sig, target_context)
        return code

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full home directory costs only the next start
            super().save_overload(sig, data)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        # numba watches only the function's own file, but bakes in constants and callees from others.
        return super()._index_key(sig, codegen), _fingerprint(self._py_func)


@cache
def _fingerprint(function: Any) -> bytes:
    return hashlib.sha256(b"".join(_ingredients(function.__code__, function.__globals__))).digest()


def _ingredients(code: CodeType, namespace: dict[str, Any]) -> Iterator[bytes]:
    yield code.co_code + " ".join(code.co_names).encode()
    for value in (*code.co_consts, *map(namespace.get, code.co_names)):
        if isinstance(value, CodeType):
            yield from _ingredients(value, namespace)
        elif isinstance(value, np.ndarray | np.generic):
            yield value.tobytes()
        elif isinstance(value, int | float | tuple):
            yield repr(value).encode()
        elif isinstance(value, numba.core.dispatcher.Dispatcher):
            yield _fingerprint(value.py_func)


def _private_scratch() -> str:
    """A cache holds code, so one that another user could have made is never used."""
    path = Path(tempfile.gettempdir(), f"qsoscan-cache-{os.getuid()}")
    path.mkdir(mode=0o700, exist_ok=True)
    is_ours = path.lstat().st_uid == os.getuid() and not path.lstat().st_mode & 0o022
    return str(path) if is_ours else tempfile.mkdtemp(prefix="qsoscan-cache-")
