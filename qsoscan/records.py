"""Structured arrays from named columns."""

from typing import Any

import numpy as np


def records(**columns: Any) -> np.ndarray:
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    return np.rec.fromarrays(list(arrays.values()), [(name, array.dtype) for name, array in arrays.items()])
