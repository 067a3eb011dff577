"""The redshift path: where, along each sightline, an absorber would have been counted."""

from dataclasses import dataclass

import numpy as np

from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.sky import DEEP_BANDS
from qsoscan.physics.troughs import CIV_CENTRE
from qsoscan.statistics.absorbers import Absorber

# An outflow seen in C IV also absorbs in these, at the same velocities: Al III, Si IV, N V, Ly-alpha and O VI.
OUTFLOW_LINES = np.array([1858.8, CIV_CENTRE, 1398.3, 1240.8, 1215.7, 1034.8])
Z_SPAN = 16.0  # a place is Z_SPAN * spectrum + z, which orders those of all sightlines


@dataclass(frozen=True)
class Path:
    """Intervals of redshift that do not overlap, in order of spectrum and redshift."""

    spectrum: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def contains(self, spectrum: np.ndarray, z: np.ndarray) -> np.ndarray:
        if not self.low.size:
            return np.zeros(z.size, bool)
        row = (np.searchsorted(Z_SPAN * self.spectrum + self.low, Z_SPAN * spectrum + z) - 1).clip(0)
        return (self.spectrum[row] == spectrum) & (z >= self.low[row]) & (z < self.high[row])


def find_path(
    absorber: Absorber,
    coverage: np.ndarray,
    troughs: np.ndarray,
    z_qso: np.ndarray,
    is_uncorrected: np.ndarray,
    min_velocity_kms: float,
) -> Path:
    """All the absorber's lines must be covered, and clear of `troughs` and of uncorrected telluric bands.

    `z_qso` and `is_uncorrected` are indexed by spectrum.
    """
    runs, waves = coverage.compress(coverage["search"] == absorber.search), absorber.rest_waves
    nearest_z = (1 + z_qso[runs["spectrum"]]) * np.exp(-min_velocity_kms / C_KMS) - 1
    stretch = np.outer(1 + z_qso[troughs["spectrum"]], OUTFLOW_LINES)
    uncorrected = np.unique(runs["spectrum"][is_uncorrected[runs["spectrum"]]])
    gap_spectrum = np.append(troughs["spectrum"].repeat(OUTFLOW_LINES.size), uncorrected.repeat(len(DEEP_BANDS)))
    gap_min, gap_max = (
        np.append(stretch * np.exp(-troughs[velocity] / C_KMS)[:, None], np.tile(ends, uncorrected.size))
        for velocity, ends in zip(("v_max", "v_min"), DEEP_BANDS.T, strict=True)
    )
    spectrum, low, high, step = [], [], [], []
    for wave in waves:
        spectrum += [runs["spectrum"], gap_spectrum]
        low += [runs["wave_min"] / wave - 1, gap_min / wave - 1]
        high += [np.minimum(runs["wave_max"] / wave - 1, nearest_z), gap_max / wave - 1]
        step += [np.ones(runs.size, np.int32), np.full(gap_spectrum.size, -1, np.int32)]
    owner, steps, starts = np.concatenate(spectrum), np.concatenate(step), np.concatenate(low).clip(0, Z_SPAN - 1)
    z = np.concatenate((starts, np.concatenate(high).clip(starts, Z_SPAN - 1)))
    owner = np.tile(owner, 2)
    # Each covered line adds one along its run, and each gap takes one away.
    order = np.argsort(Z_SPAN * owner + z, kind="stable")
    owner, z = owner[order], z[order]
    opens = np.flatnonzero(np.cumsum(np.concatenate((steps, -steps))[order])[:-1] >= len(waves))
    opens = opens[z[opens + 1] > z[opens]]
    return Path(owner[opens], z[opens], z[opens + 1])


def length_in_bins(low: np.ndarray, high: np.ndarray, group: np.ndarray, groups: int, edges: np.ndarray) -> np.ndarray:
    """(groups, bins): how much of the intervals lies in each bin."""
    total, cells = np.zeros((groups, edges.size - 1)), groups * (edges.size - 1)
    for ends, sign in ((high, 1), (low, -1)):
        # What lies below each end: part of its own bin, and the whole of those before.
        ends = ends.clip(edges[0], edges[-1])
        own = np.searchsorted(edges[1:-1], ends)
        cell = group * (edges.size - 1) + own
        count, part = (np.bincount(cell, weights, cells).reshape(total.shape) for weights in (None, ends - edges[own]))
        total += sign * (part + (count.sum(axis=1, keepdims=True) - count.cumsum(axis=1)) * np.diff(edges))
    return total.round(9)
