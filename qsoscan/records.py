"""Structured arrays from named columns."""

from typing import Any, TypeVar

import numpy as np

Arrays = TypeVar("Arrays")  # a dataclass whose fields are all arrays


def records(**columns: Any) -> np.ndarray:
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    return np.rec.fromarrays(list(arrays.values()), [(name, array.dtype) for name, array in arrays.items()])


def join_fields(parts: list[Arrays]) -> Arrays:
    return type(parts[0])(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))
