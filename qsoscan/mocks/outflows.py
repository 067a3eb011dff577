"""Broad absorption troughs from quasar outflows."""

from typing import NamedTuple

import numpy as np

from qsoscan.mocks.fields import smooth_noise
from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA
from qsoscan.physics.ions import OSCILLATOR, REST_WAVE, transition_indices
from qsoscan.physics.troughs import CIV_CENTRE, TROUGH_LEVEL, measure_troughs

TROUGH = np.dtype([("row", "i8"), ("v_min", "f8"), ("v_max", "f8"), ("ai", "f8"), ("bi", "f8")])
OUTFLOW_KMS = np.arange(-3000.0, 66000.0, 40.0)
STANDARD_KMS = OUTFLOW_KMS[OUTFLOW_KMS < 36000]  # the outflows of the standard mocks end here
DOUBLETS = {
    "CIV": transition_indices("CIV_1548", "CIV_1550"),
    "SiIV": transition_indices("SiIV_1393", "SiIV_1402"),
    "NV": transition_indices("NV_1238", "NV_1242"),
    "AlIII": transition_indices("AlIII_1854", "AlIII_1862"),
    "MgII": transition_indices("MgII_2796", "MgII_2803"),
}
# Troughs that fall in the forest, and their depths relative to C IV: Ly-alpha, C III*, P V, S IV, O VI and C III.
FOREST_LINES = np.array(
    [(LYMAN_ALPHA, 0.37), (1175.7, 0.03), (1128.0, 0.04), (1118.0, 0.07), (1062.7, 0.06), (1037.6, 0.7), (1031.9, 1.3),
     (977.0, 0.4)]
)  # fmt: skip
# In training, this share of the outflows is as varied as real ones; the rest are those of the standard mocks.
VARIED_FRACTION = 0.45
# Of the varied ones: those with a stream beyond Si IV emission, and those with low ions.
FAST_FRACTION, LOW_IONISATION_FRACTION = 0.22, 0.16
# Further troughs of low ions, and their depths relative to Al III: Si II, C II, Al II, Fe III and Fe II.
LOW_ION_LINES = np.array(
    [(1260.4, 0.4), (1334.5, 0.6), (1670.8, 0.25), (1895.5, 0.06), (1914.1, 0.05), (2382.8, 0.08), (2600.2, 0.08)]
)


class Outflow(NamedTuple):
    tau: np.ndarray  # of C IV 1548, over the start of OUTFLOW_KMS, or all of it
    covering: float  # the share of the quasar's light that passes through it
    strength: dict[str, float]  # the optical depth of each of the DOUBLETS, relative to C IV
    other_lines: np.ndarray  # (lines, 2): rest wavelength, and optical depth relative to C IV


def imprint_outflows(
    rng: np.random.Generator,
    transmission: np.ndarray,
    wave: np.ndarray,
    z_true: np.ndarray,
    z_qso: np.ndarray,
    fraction: float,
    with_oddities: bool = False,
) -> np.ndarray:
    """Multiply about `fraction` of the rows of `transmission` by troughs; return C IV's as TROUGH rows."""
    troughs = []
    for row in np.flatnonzero(rng.random(z_qso.size) < fraction):
        is_varied = with_oddities and rng.random() < VARIED_FRACTION
        outflow = _draw_varied_outflow(rng) if is_varied else _draw_standard_outflow(rng)
        pixel_kms = C_KMS * np.log(wave / (1 + z_true[row]))
        civ = _transmitted(pixel_kms, REST_WAVE[DOUBLETS["CIV"]], np.array([1.0, 0.5]), outflow)
        transmission[row] *= _transmitted(pixel_kms, outflow.other_lines[:, 0], outflow.other_lines[:, 1], outflow)
        for ion, lines in DOUBLETS.items():
            depths = outflow.strength[ion] * OSCILLATOR[lines] / OSCILLATOR[lines[0]]
            transmission[row] *= _transmitted(pixel_kms, REST_WAVE[lines], depths, outflow)
        outflow_kms = C_KMS * np.log(CIV_CENTRE * (1 + z_qso[row]) / wave)
        found = measure_troughs(outflow_kms, civ[:-1], civ[:-1] < TROUGH_LEVEL)
        troughs += [(row, *trough) for trough in found]
    return np.array(troughs, TROUGH)


def _draw_standard_outflow(rng: np.random.Generator) -> Outflow:
    tau = _draw_optical_depth(rng)
    covering = rng.uniform(0.55, 1.0) ** 0.6
    low_ionisation = rng.lognormal(-1.8, 0.6) * (rng.random() < 0.12)
    strength = {"CIV": 1.0, "SiIV": rng.lognormal(-1.7, 0.8), "NV": rng.lognormal(-0.1, 0.5),
                "AlIII": low_ionisation, "MgII": low_ionisation * rng.lognormal(0, 0.5)}  # fmt: skip
    forest_depths = FOREST_LINES[:, 1] * rng.lognormal(0, 0.6, len(FOREST_LINES))
    return Outflow(tau, covering, strength, np.column_stack((FOREST_LINES[:, 0], forest_depths)))


def _draw_varied_outflow(rng: np.random.Generator) -> Outflow:
    """A wind with a sharp onset and a long tail, a smooth and shallow stream, or a very fast one."""
    kind = rng.random()
    if kind < FAST_FRACTION:
        tau = _stream(rng.uniform(22000, 56000), rng.lognormal(np.log(1700), 0.45), rng.uniform(0.8, 1.6))
        tau *= rng.lognormal(-1.0, 0.45)
        tau[: STANDARD_KMS.size] += _draw_optical_depth(rng) if rng.random() < 0.35 else 0
    elif kind < 0.5:
        tau = _stream(rng.uniform(5000, 24000), rng.lognormal(np.log(2400), 0.45), rng.uniform(0.8, 2.0))
        tau *= rng.lognormal(-1.1, 0.45)
    else:
        tail_kms = min(rng.lognormal(np.log(3800), 0.75), 13000)
        tau = _stream(rng.exponential(3500) + 500, tail_kms, max(tail_kms / rng.uniform(200, 900), 1))
        tau *= rng.lognormal(0.1, 0.6)
        tau[: STANDARD_KMS.size] += rng.uniform(0.2, 1) * _draw_optical_depth(rng) if rng.random() < 0.5 else 0
    tau *= np.exp(rng.uniform(0.05, 0.45) * smooth_noise(rng, 1, OUTFLOW_KMS, rng.uniform(250, 1200))[0])
    low_ionisation = rng.lognormal(-1.3, 0.6) * (rng.random() < LOW_IONISATION_FRACTION)
    strength = {"CIV": 1.0, "SiIV": rng.lognormal(-1.3, 0.7) + low_ionisation, "NV": rng.lognormal(0, 0.5),
                "AlIII": low_ionisation, "MgII": low_ionisation * rng.lognormal(0, 0.6)}  # fmt: skip
    # O VI is often the deepest trough of all, and black where C IV is not.
    lines = np.concatenate((FOREST_LINES * [1, rng.lognormal(0.5, 0.7)], LOW_ION_LINES * [1, low_ionisation]))
    lines[:, 1] *= rng.lognormal(0, 0.6, len(lines))
    return Outflow(tau, rng.uniform(0.45, 1.0) ** 0.4, strength, lines)


def _stream(centre_kms: float, sigma_kms: float, steepening: float) -> np.ndarray:
    """A Gaussian of unit peak over OUTFLOW_KMS, whose slow side is narrower by the factor `steepening`."""
    offset = (OUTFLOW_KMS - centre_kms) / sigma_kms
    return np.exp(-0.5 * (offset * np.where(offset < 0, steepening, 1.0)) ** 2)


def _draw_optical_depth(rng: np.random.Generator) -> np.ndarray:
    """Optical depth of C IV 1548 over STANDARD_KMS: a few lopsided, clumpy streams."""
    typical_kms = rng.lognormal(np.log(1300), 0.5) if rng.random() < 0.6 else rng.lognormal(np.log(380), 0.35)
    launch_kms = min(rng.exponential(6000) + 1.2 * typical_kms, 24000)
    tau = np.zeros(OUTFLOW_KMS.size)
    for stream in range(1 + rng.poisson(1.3)):
        sigma_kms = np.clip(typical_kms * rng.lognormal(0, 0.45), 200, 4000)
        centre_kms = min(launch_kms + (stream > 0) * rng.exponential(3500), 27000)
        shape = _stream(centre_kms, sigma_kms, rng.uniform(0.9, 1.8 if sigma_kms > 400 else 1.0))
        tau += rng.lognormal(-0.3 - centre_kms / 25000, 0.8) * shape
    clumps = smooth_noise(rng, 1, STANDARD_KMS, rng.uniform(90, 450))[0]
    return tau[: clumps.size] * np.exp(rng.uniform(0.1, 0.55) * clumps)


def _transmitted(pixel_kms: np.ndarray, line_waves: np.ndarray, depths: np.ndarray, outflow: Outflow) -> np.ndarray:
    total, outflow_kms = np.zeros(pixel_kms.size), OUTFLOW_KMS[: outflow.tau.size]
    for line_wave, depth in zip(line_waves[depths > 0], depths[depths > 0], strict=True):
        total += depth * np.interp(C_KMS * np.log(line_wave) - pixel_kms, outflow_kms, outflow.tau, 0, 0)
    return 1 + outflow.covering * np.expm1(-total)
