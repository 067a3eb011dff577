"""The Whittaker smoother, which follows the data where they are good and bridges gaps with the least bending."""

import numpy as np
from scipy.linalg import solveh_banded


def whittaker_smooth(weight: np.ndarray, weighted_values: np.ndarray, stiffness: np.ndarray) -> np.ndarray:
    """The y that minimises the sum of weight (y - values)^2 + stiffness (second difference of y)^2.

    `stiffness` is for all but the first and last points.
    """
    bands = np.zeros((3, weight.size))  # the diagonal of the normal equations, and the two below it
    bands[0] = weight + np.convolve(stiffness, [1, 4, 1])
    bands[1, :-1], bands[2, :-2] = np.convolve(stiffness, [-2, -2]), stiffness
    return solveh_banded(bands, weighted_values, lower=True)
