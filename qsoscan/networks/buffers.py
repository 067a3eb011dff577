"""Arrays that are aligned in memory as TensorFlow's own are, so that it need not copy them."""

import ctypes
import math

import numpy as np

TENSOR_ALIGNMENT = 64  # bytes


def input_buffer(*shape: int, zeroed: bool = True) -> np.ndarray:
    """A float32 array that a compiled network can read in place."""
    size = math.prod(shape)
    spare = (np.zeros if zeroed else np.empty)(size + TENSOR_ALIGNMENT, np.float32)
    return spare[-spare.ctypes.data % TENSOR_ALIGNMENT // spare.itemsize :][:size].reshape(shape)


def writable_view(outputs: np.ndarray) -> np.ndarray:
    """A network's float32 outputs come read-only, though nothing else holds them. The view must not outlive them."""
    if not outputs.flags.c_contiguous or outputs.dtype != np.float32:
        raise ValueError("these are not a network's outputs as it gave them")
    return np.ctypeslib.as_array(outputs.ctypes.data_as(ctypes.POINTER(ctypes.c_float)), outputs.shape)


def pad_batch(inputs: np.ndarray, multiple: int) -> np.ndarray:
    """`inputs`, followed by examples of zeros until their number is a positive multiple of `multiple`."""
    size = max(math.ceil(len(inputs) / multiple), 1) * multiple
    if size == len(inputs):
        return inputs
    padded = input_buffer(size, *inputs.shape[1:], zeroed=False)
    padded[: len(inputs)], padded[len(inputs) :] = inputs, 0
    return padded
