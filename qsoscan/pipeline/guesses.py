"""Multiplet stacking, first step: take each candidate for each likely transition, and look where the rest would be.

On a grid uniform in velocity a system's lines lie at fixed offsets from its `base`, the strip position that
a line of 1 Angstrom would have.
"""

from typing import NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks import layout
from qsoscan.networks.layout import FOLD, PIXEL_KMS, REST_START, SCREEN_INPUTS
from qsoscan.physics.atomic import C_KMS, REST_WAVE, transition_indices
from qsoscan.pipeline.candidates import SIGMAS_PER_HALF_WIDTH, TROUGH, Candidates, matched_filter, output_at
from qsoscan.pipeline.strip import Strip, compress

SEEDS = transition_indices(*layout.SEED_PARTNERS)
PARTNERS = transition_indices(*layout.SEED_PARTNERS.values())
SCREENED = transition_indices(*layout.SCREEN_TRANSITIONS)
GALACTIC_ONLY = np.isin(SEEDS, transition_indices("CaII_3934", "NaI_5891"))
SEED_COLUMNS = SEEDS.size + len(layout.SEED_INPUTS)

MAX_INFALL_KMS = 8000.0  # room for infalling gas, and for the error of the quasar's redshift
MAX_GALACTIC_KMS = 200.0
# A doubtful candidate is pursued only if its partner shows at least this S/N.
DOUBTFUL_LOGIT, MIN_PARTNER_SNR = -0.5, 0.4

REAL, DECOY = 0, 1


def _offsets() -> np.ndarray:
    """Pixel offsets of the real transitions, and of decoys in which only C IV 1548 and Mg II 2796 are in place."""
    real_kms = C_KMS * np.log(REST_WAVE)
    decoy_kms = real_kms + np.resize([2300, 5200, -3300, 7400, -6100], real_kms.size)
    # Separations that no common pair of real lines has.
    first, second = transition_indices("CIV_1548", "MgII_2796"), transition_indices("CIV_1550", "MgII_2803")
    decoy_kms[first] = real_kms[first]
    decoy_kms[second] = real_kms[first] + [1100, 1720]
    return np.array([real_kms, decoy_kms]) / PIXEL_KMS


OFFSETS = _offsets()
DECOY_SEEDS = np.isin(SEEDS, transition_indices("CIV_1548", "CIV_1550", "MgII_2796", "MgII_2803"))
QUASAR_BASE = -C_KMS * np.log(REST_START) / PIXEL_KMS  # of a system at the quasar's redshift, on its own grid


class Guesses(NamedTuple):
    """In the order of their candidates. `variance` is the line's own, in pixels squared, without the instrument's."""

    row: np.ndarray
    seed: np.ndarray  # index into SEEDS
    kind: np.ndarray  # REAL or DECOY
    base: np.ndarray
    variance: np.ndarray
    seed_snr: np.ndarray
    inputs: np.ndarray


def make_guesses(
    strip: Strip, shift: np.ndarray, outputs: np.ndarray, candidates: Candidates, decoys: bool = False
) -> Guesses:
    return Guesses(*_guess(strip, shift, outputs, candidates, 2 if decoys else 1))


@compiled
def probe(strip: Strip, row: int, centre: float, variance: float) -> tuple[float, float]:
    """`matched_filter` for a line of this intrinsic variance; zeros outside the spectrum's search range."""
    if not strip.start[row] <= centre < strip.stop[row]:
        return 0.0, 0.0
    sigma = np.sqrt(variance + strip.lsf_pixels[int(centre) // FOLD] ** 2)
    return matched_filter(strip.weight, strip.weighted_depth, centre, sigma)


@compiled
def scale_probe(snr: float, sensitivity: float) -> tuple[float, float]:
    """A probe's results as network inputs."""
    return 0.5 * float(compress(snr)), 0.7 * np.sqrt(np.sqrt(sensitivity))


@compiled
def _guess(
    strip: Strip, shift: np.ndarray, outputs: np.ndarray, candidates: Candidates, kinds: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    capacity = candidates.row.size * SEEDS.size * kinds
    labels, values = np.empty((3, capacity), np.int64), np.empty((3, capacity))
    inputs = np.empty((capacity, SCREEN_INPUTS), np.float32)
    count = 0
    for index in range(candidates.row.size):
        row, centre, logit = candidates.row[index], candidates.centre[index], candidates.logit[index]
        lsf = strip.lsf_pixels[int(centre) // FOLD]
        variance = max((candidates.half_width[index] / SIGMAS_PER_HALF_WIDTH) ** 2 - lsf**2, 0.08)
        seed_snr, _ = probe(strip, row, centre, variance)
        for kind in range(kinds):
            for seed in range(SEEDS.size):
                base = centre - OFFSETS[kind, SEEDS[seed]]
                infall_kms = (base - strip.origin[row] - QUASAR_BASE) * PIXEL_KMS
                recession_kms = infall_kms + shift[row] * PIXEL_KMS
                if infall_kms > MAX_INFALL_KMS or recession_kms < -MAX_GALACTIC_KMS:
                    continue
                if (GALACTIC_ONLY[seed] and recession_kms > MAX_GALACTIC_KMS) or (kind and not DECOY_SEEDS[seed]):
                    continue
                if logit < DOUBTFUL_LOGIT:
                    partner_snr, _ = probe(strip, row, base + OFFSETS[kind, PARTNERS[seed]], variance)
                    if partner_snr < MIN_PARTNER_SNR:
                        continue
                features = inputs[count]
                features[: SEEDS.size] = 0
                features[seed] = 1
                described = (
                    0.4 * compress(logit),
                    np.log(candidates.half_width[index] / 2),
                    lsf - 1.0,
                    0.3 * max(output_at(outputs, TROUGH, int(centre)) + 5.0, 0.0),
                    2 * recession_kms / C_KMS - 2,
                    2 / (1 + (infall_kms / 2500) ** 2) - max(infall_kms, 0.0) / 2000,
                    2 * infall_kms / C_KMS,
                    0.5 * compress(seed_snr),
                )
                for column, value in enumerate(described):
                    features[SEEDS.size + column] = value
                for line in range(SCREENED.size):
                    found = scale_probe(*probe(strip, row, base + OFFSETS[kind, SCREENED[line]], variance))
                    features[SEED_COLUMNS + 2 * line], features[SEED_COLUMNS + 2 * line + 1] = found
                labels[0, count], labels[1, count], labels[2, count] = row, seed, kind
                values[0, count], values[1, count], values[2, count] = base, variance, seed_snr
                count += 1
    row_of, seed_of, kind_of = labels[0, :count], labels[1, :count], labels[2, :count]
    return row_of, seed_of, kind_of, values[0, :count], values[1, :count], values[2, :count], inputs[:count]
