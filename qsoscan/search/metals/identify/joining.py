"""Joining what the judge accepted apart, but lies close enough to be one system: mostly the clouds of sharp spectra."""

import numpy as np

from qsoscan.physics.ions import PHASE, TRANSITIONS, Phase
from qsoscan.search.metals.detect.matched_filter import SIGMAS_PER_HALF_WIDTH
from qsoscan.search.metals.detect.packed import PackedSpectra, lsf_sigma_at
from qsoscan.search.metals.identify.grouping import (
    LOW_ION_TOUCHING_PIXELS,
    SAME_SYSTEM_PIXELS,
    TOUCHING_PIXELS,
    group_by_redshift,
)
from qsoscan.search.metals.identify.line_lists import OFFSET_PIXELS

# Low ions of over this half-width (160 km/s) have outlying clouds, to this many half-widths.
WIDE_HALF_WIDTH_PIXELS, OUTLYING_HALF_WIDTHS = 4.0, 1.55


def find_hosts(assignments: np.ndarray) -> np.ndarray:
    """For each of the ASSIGNMENT rows, the likeliest system that is near enough to take its own in."""
    by_strength = np.argsort(-assignments["expected_snr"] * assignments["probability"], kind="stable")
    system, first = np.unique(assignments["system"][by_strength], return_index=True)
    strongest = assignments.take(by_strength[first])
    order = np.lexsort((-strongest["system_logit"], strongest["row"]))
    row, line_list = strongest["row"][order], strongest["line_list"][order].astype(np.int64)
    redshift_pixel = strongest["centre"][order] - OFFSET_PIXELS[line_list, strongest["transition"][order]]
    min_apart = np.full(system.size, SAME_SYSTEM_PIXELS)
    is_low, half_width = PHASE[strongest["transition"][order]] == Phase.LOW, strongest["half_width"][order]
    reach = half_width * np.where(is_low & (half_width > WIDE_HALF_WIDTH_PIXELS), OUTLYING_HALF_WIDTHS, 1)
    touching = np.where(is_low, LOW_ION_TOUCHING_PIXELS, TOUCHING_PIXELS)
    group, best = group_by_redshift(row, line_list, redshift_pixel, reach, min_apart, touching)
    host = np.empty_like(system)
    host[order] = system[order[best[group]]]
    return host[np.searchsorted(system, assignments["system"])]


def join_clouds(packed: PackedSpectra, assignments: np.ndarray, system: np.ndarray) -> np.ndarray:
    """One assignment for each transition of each host `system`, spanning its clouds' lines; in order of position."""
    if np.array_equal(system, assignments["system"]):
        return assignments
    key = system * len(TRANSITIONS) + assignments["transition"]
    order = np.lexsort((-assignments["probability"], key))
    clouds, first = assignments.take(order), np.flatnonzero(np.diff(key[order], prepend=-1))
    lines = clouds.take(first)
    lines["system"] = system[order][first]
    lines["strength_rank"] = np.maximum.reduceat(clouds["strength_rank"], first)
    lines["detected"] = np.logical_or.reduceat(clouds["detected"], first)
    lines["expected_snr"] = np.hypot.reduceat(clouds["expected_snr"], first)

    several = np.diff(first, append=clouds.size) > 1
    low = np.minimum.reduceat(clouds["centre"] - clouds["half_width"], first)[several]
    high = np.maximum.reduceat(clouds["centre"] + clouds["half_width"], first)[several]
    centre, half_width = (low + high) / 2, (high - low) / 2
    lines["centre"][several], lines["half_width"][several] = centre, half_width
    lines["intrinsic_variance"][several] = (half_width / SIGMAS_PER_HALF_WIDTH) ** 2 - lsf_sigma_at(packed, centre) ** 2
    return lines.take(np.argsort(lines["centre"], kind="stable"))
