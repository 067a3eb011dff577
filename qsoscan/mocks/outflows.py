"""Broad absorption troughs from quasar outflows."""

import numpy as np

from qsoscan.mocks.fields import smooth_noise
from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA
from qsoscan.physics.ions import OSCILLATOR, REST_WAVE, transition_indices
from qsoscan.physics.troughs import CIV_CENTRE, TROUGH_LEVEL, measure_troughs

TROUGH = np.dtype([("row", "i8"), ("v_min", "f8"), ("v_max", "f8"), ("ai", "f8"), ("bi", "f8")])
OUTFLOW_KMS = np.arange(-3000.0, 36000.0, 40.0)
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
        tau = _draw_optical_depth(rng)
        covering = rng.uniform(0.55, 1.0) ** 0.6
        low_ionisation = rng.lognormal(-1.8, 0.6) * (rng.random() < 0.12)
        strength = {"CIV": 1.0, "SiIV": rng.lognormal(-1.7, 0.8), "NV": rng.lognormal(-0.1, 0.5),
                    "AlIII": low_ionisation, "MgII": low_ionisation * rng.lognormal(0, 0.5)}  # fmt: skip
        pixel_kms = C_KMS * np.log(wave / (1 + z_true[row]))
        civ = _transmitted(pixel_kms, REST_WAVE[DOUBLETS["CIV"]], (1.0, 0.5), tau, covering)
        forest_depths = FOREST_LINES[:, 1] * rng.lognormal(0, 0.6, len(FOREST_LINES))
        transmission[row] *= _transmitted(pixel_kms, FOREST_LINES[:, 0], forest_depths, tau, covering)
        for ion, lines in DOUBLETS.items():
            depths = strength[ion] * OSCILLATOR[lines] / OSCILLATOR[lines[0]]
            transmission[row] *= _transmitted(pixel_kms, REST_WAVE[lines], depths, tau, covering)
        outflow_kms = C_KMS * np.log(CIV_CENTRE * (1 + z_qso[row]) / wave)
        found = measure_troughs(outflow_kms, civ[:-1], civ[:-1] < TROUGH_LEVEL)
        troughs += [(row, *trough) for trough in found]
    return np.array(troughs, TROUGH)


def _draw_optical_depth(rng: np.random.Generator) -> np.ndarray:
    """Optical depth of C IV 1548 over OUTFLOW_KMS: a few lopsided, clumpy streams."""
    typical_kms = rng.lognormal(np.log(1300), 0.5) if rng.random() < 0.6 else rng.lognormal(np.log(380), 0.35)
    launch_kms = min(rng.exponential(6000) + 1.2 * typical_kms, 24000)
    tau = np.zeros(OUTFLOW_KMS.size)
    for stream in range(1 + rng.poisson(1.3)):
        sigma_kms = np.clip(typical_kms * rng.lognormal(0, 0.45), 200, 4000)
        centre_kms = min(launch_kms + (stream > 0) * rng.exponential(3500), 27000)
        offset = (OUTFLOW_KMS - centre_kms) / sigma_kms
        offset *= np.where(offset < 0, rng.uniform(0.9, 1.8 if sigma_kms > 400 else 1.0), 1.0)
        tau += rng.lognormal(-0.3 - centre_kms / 25000, 0.8) * np.exp(-0.5 * offset**2)
    clumps = smooth_noise(rng, 1, OUTFLOW_KMS, rng.uniform(90, 450))[0]
    return tau * np.exp(rng.uniform(0.1, 0.55) * clumps)


def _transmitted(
    pixel_kms: np.ndarray,
    line_waves: np.ndarray | list[float],
    depths: np.ndarray | list[float] | tuple[float, ...],
    tau: np.ndarray,
    covering: float,
) -> np.ndarray:
    total = np.zeros(pixel_kms.size)
    for line_wave, depth in zip(line_waves, depths, strict=True):
        total += depth * np.interp(C_KMS * np.log(line_wave) - pixel_kms, OUTFLOW_KMS, tau, 0, 0)
    return 1 + covering * np.expm1(-total)
