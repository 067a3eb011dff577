"""Measurement: from the assigned lines to the rows of `lines` and `absorbers`.

features.py   Each feature is summed over the native pixels, in a window and against a local continuum (windows.py).
blends.py     Lines that overlap are fitted together, which gives each its own width.
lines.py      One row for each feature that was detected, with its flags (flags.py).
absorbers.py  One row for each ion of each named system, from its own lines, with its column (columns.py).
"""

import numpy as np

from qsoscan.jit import compiled
from qsoscan.search.metals.detect.packed import PackedSpectra
from qsoscan.search.metals.detect.zoomed import ZoomedSpectra
from qsoscan.search.metals.measure.absorbers import absorber_rows
from qsoscan.search.metals.measure.blends import separate_lines
from qsoscan.search.metals.measure.features import feature_shares, measure_features
from qsoscan.search.metals.measure.flags import feature_flags
from qsoscan.search.metals.measure.lines import line_rows
from qsoscan.search.preprocess.resample import Gridded


def measure_lines(
    gridded: Gridded,
    continuum: np.ndarray,
    poor_continuum: np.ndarray,
    packed: PackedSpectra,
    zoomed: ZoomedSpectra,
    unet_outputs: np.ndarray,
    assignments: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `lines` and of `absorbers`, with systems numbered from zero by spectrum and redshift.

    continuum: (spectra, CELLS), as the spectra were packed with.
    poor_continuum: (spectra,) whether to flag each spectrum's lines for it.
    assignments: ASSIGNMENT rows, from `identify_lines`.
    """
    primaries, share = assignments.compress(assignments["primary"]), feature_shares(assignments)
    measured, pixels = measure_features(gridded, continuum, packed, zoomed, unet_outputs, primaries)
    flags = feature_flags(gridded, primaries, measured, share[assignments["primary"]], poor_continuum)
    is_listed = primaries["detected"] & (measured["ew_kms"] > 0)
    own = separate_lines(assignments, share, measured, pixels, packed.origin)
    absorbers = absorber_rows(gridded, packed, assignments, own, measured, flags, is_listed)
    system_number = _number_systems(absorbers["system"].copy(), assignments["system"].max(initial=-1) + 1)
    absorbers["system"] = system_number[absorbers["system"]]
    lines = line_rows(
        gridded, primaries, measured, flags, system_number[np.where(primaries["named"], primaries["system"], -1)]
    )
    return lines.compress(is_listed), absorbers


@compiled
def _number_systems(listed: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` candidate systems, its number in order of first appearance in `listed`, or else -1."""
    number = np.full(count + 1, -1)  # the last entry serves the unexplained lines, whose system is -1
    following = 0
    for system in listed:
        if number[system] < 0:
            number[system], following = following, following + 1
    return number
