"""Grouping by redshift: of trials into candidate systems, and of the clouds of a sharp spectrum into whole systems."""

import numpy as np

from qsoscan.jit import compiled

# What lies this close (200 km/s) is one system.
SAME_SYSTEM_PIXELS = 5.0
# So is whatever has lines that touch, up to this (320 km/s), which is well short of C IV's own separation.
TOUCHING_PIXELS = 8.0
# Once a system is known to be led by low ions, whose lines are further apart, the limit is 560 km/s.
LOW_ION_TOUCHING_PIXELS = 14.0


@compiled
def group_by_redshift(
    row: np.ndarray,
    kind: np.ndarray,
    redshift_pixel: np.ndarray,
    half_width: np.ndarray,
    min_apart: np.ndarray,
    max_touching: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The group of each member, and the best member of each group.

    Members are by spectrum, and best first. Each joins the first group of its `kind` whose best is near enough, or
    starts one.
    """
    group_of, best = np.empty((2, row.size), np.int64)
    count = first_of_row = 0
    for member in range(row.size):
        if count and row[best[count - 1]] != row[member]:
            first_of_row = count
        group = first_of_row
        while group < count:
            other = best[group]
            touching = min(half_width[other] + half_width[member], max_touching[other])
            limit = max(min_apart[member], touching, half_width[other], half_width[member])
            if kind[other] == kind[member] and abs(redshift_pixel[other] - redshift_pixel[member]) < limit:
                break
            group += 1
        if group == count:
            best[count] = member
            count += 1
        group_of[member] = group
    return group_of, best[:count]
