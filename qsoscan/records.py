"""Making, joining and searching columns."""

from typing import Any, TypeVar

import numpy as np

Arrays = TypeVar("Arrays")  # a dataclass whose fields are all arrays


def records(**columns: Any) -> np.ndarray:
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    return np.rec.fromarrays(list(arrays.values()), [(name, array.dtype) for name, array in arrays.items()])


def join_fields(parts: list[Arrays]) -> Arrays:
    return type(parts[0])(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def locate(names: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each of `wanted` is among the sorted `names`, and whether it is there at all."""
    # In the type of `names`, or numpy would convert them all at each call.
    place = np.searchsorted(names, wanted.astype(names.dtype)).clip(max=names.size - 1)
    return place, names[place] == wanted
