"""The numba settings shared by every compiled loop."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile on first use, releasing the GIL so that reading can overlap inference."""
    # Not the whole of fastmath: that assumes away the NaNs and infinities of real data.
    fastmath = {"reassoc", "contract", "arcp", "nsz"}
    return cast(Function, numba.njit(cache=True, nogil=True, fastmath=fastmath, error_model="numpy")(function))
