"""Stretches with no data that the weights do not show."""

import numpy as np

from qsoscan.jit import compiled

MIN_GAP_PIXELS = 20
MISSING_ROWS_STEPS = 3.0


@compiled
def mask_gaps(flux: np.ndarray, ivar: np.ndarray, margin: int) -> None:
    """Mask long runs of exactly zero flux, which noise never gives, and `margin` pixels beside any long gap."""
    for row in range(len(flux)):
        values, weights, start = flux[row], ivar[row], 0
        blank = np.append((values == 0) | ~(weights > 0) | ~np.isfinite(values), False)
        # A model with no noise is zero in a saturated line; it is never negative.
        is_noisy = (values < 0).any()
        for pixel in range(blank.size):
            if not blank[pixel]:
                if pixel - start >= MIN_GAP_PIXELS and (margin or is_noisy or start == 0 or pixel == values.size):
                    weights[max(start - margin, 0) : pixel + margin] = 0
                start = pixel + 1


def pad_missing_rows(wave: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
    """A pixel reaches halfway to its neighbours, so each side of a jump in `wave` gets a pixel of zeros."""
    steps = np.diff(wave)
    usual = np.minimum(np.append(steps[0], steps[:-1]), np.append(steps[1:], steps[-1]))
    gaps = np.flatnonzero(steps > MISSING_ROWS_STEPS * usual)
    if not gaps.size:
        return [wave, *columns]
    at, edges = np.repeat(gaps + 1, 2), np.column_stack((wave[gaps] + usual[gaps], wave[gaps + 1] - usual[gaps]))
    return [np.insert(wave, at, edges.ravel()), *(np.insert(values, at, 0, axis=-1) for values in columns)]
