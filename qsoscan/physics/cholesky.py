"""Small positive-definite systems. For these, plain loops beat LAPACK's overhead, and compile far sooner."""

import numpy as np

from qsoscan.jit import compiled

# Rounding can leave a pivot at or below zero. It is raised to this share of its diagonal.
MIN_PIVOT = 1e-13


@compiled
def dot(one: np.ndarray, other: np.ndarray, start: int, stop: int) -> float:
    total = 0.0
    for index in range(start, stop):
        total += one[np.uint64(index)] * other[np.uint64(index)]  # unsigned, so that the loop is vectorised
    return total


@compiled
def solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    lower, solution = _factor(matrix), right.copy()
    for row in range(right.size):
        solution[row] = (solution[row] - dot(lower[row], solution, 0, row)) / lower[row, row]
    for row in range(right.size - 1, -1, -1):
        solution[row] /= lower[row, row]
        known = solution[row]
        for column in range(row):
            solution[column] -= lower[row, column] * known
    return solution


@compiled
def inverse(matrix: np.ndarray) -> np.ndarray:
    size, lower = len(matrix), _factor(matrix)
    upper, result = np.zeros((size, size)), np.empty((size, size))  # the first is the transposed inverse of `lower`
    for one in range(size):
        for other in range(one, size):
            upper[one, other] = ((one == other) - dot(lower[other], upper[one], one, other)) / lower[other, other]
        for other in range(one + 1):
            result[one, other] = result[other, one] = dot(upper[one], upper[other], one, size)
    return result


@compiled
def _factor(matrix: np.ndarray) -> np.ndarray:
    """The lower triangle L of matrix = L L^T; the rest is left as it was."""
    lower, first = matrix.copy(), np.zeros(len(matrix), np.int64)
    for row in range(len(matrix)):
        # Lines far apart share nothing, and a row's leading zeros stay zero.
        while first[row] < row and lower[row, first[row]] == 0:
            first[row] += 1
        for column in range(first[row], row + 1):
            rest = lower[row, column]
            for index in range(np.uint64(max(first[row], first[column])), np.uint64(column)):
                rest -= lower[row, index] * lower[column, index]
            is_pivot = column == row
            lower[row, column] = (
                np.sqrt(max(rest, MIN_PIVOT * matrix[row, row])) if is_pivot else rest / lower[column, column]
            )
    return lower
