"""What real spectra have and the standard mocks lack. Training includes it, so that no network leans on its absence."""

import numpy as np

from qsoscan.jit import compiled
from qsoscan.mocks.fields import log_uniform, smooth_noise
from qsoscan.mocks.metals import Phases, draw_bare_lines, draw_metals, imprint
from qsoscan.mocks.noise import mask_runs
from qsoscan.mocks.outflows import imprint_outflows
from qsoscan.networks.grid import SEARCH_REST_RANGE
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.ions import IONS, REST_WAVE, TRANSITIONS

# Number per sightline, and range of rest equivalent width.
# Mg I stands in, at any wavelength, for the many weak species that the mocks leave out.
BARE_LINES = {"CIV_1548": (0.7, 0.15, 3.2), "MgII_2796": (0.8, 0.2, 3.6), "MgI_2852": (0.5, 0.03, 1.2)}
SHARP_BARE_LINES = BARE_LINES | {"MgI_2852": (6.0, 0.004, 0.4)}
EMISSION_FEATURES_PER_SPECTRUM = 0.7
PARTIAL_COVERAGE_FRACTION = 0.25
INVERTED_FRACTION, INVERTED_OUTFLOW_FRACTION = 0.1, 0.35


def draw_redshift_blunders(rng: np.random.Generator, count: int) -> np.ndarray:
    """Extra km/s of true over stated redshift: winds and troughs mislead pipelines, mostly to the blue."""
    return rng.normal(800, 2200, count) * (rng.random(count) < 0.12)


def draw_bare_systems(
    rng: np.random.Generator, z_qso: np.ndarray, wave: np.ndarray, first_system: int, is_sharp: bool
) -> list[Phases]:
    """Doublets with none of their usual companions and a wider range of profiles, and lines with no partner."""
    phases = []
    for transition, (mean, weakest, strongest) in (SHARP_BARE_LINES if is_sharp else BARE_LINES).items():
        row = np.repeat(np.arange(z_qso.size), rng.poisson(mean, z_qso.size))
        rest_wave = REST_WAVE[TRANSITIONS.index(transition)]
        low = np.maximum(SEARCH_REST_RANGE[0] * (1 + z_qso[row]), wave[0])
        high = np.minimum(rest_wave * (1 + z_qso[row]), wave[-1])
        z = (low * (high / low) ** rng.random(row.size) / rest_wave - 1)[low < high]
        ew_rest = log_uniform(rng, weakest, strongest, z.size)
        bare = draw_bare_lines(rng, row[low < high], z, ew_rest, transition)
        bare.b_kms[:] *= rng.uniform(1, 2.2, (z.size, 1)) ** (ew_rest[:, None] < 1)
        bare.velocity_kms[:] *= rng.lognormal(0, 0.25, (z.size, 1))
        bare.system[:] += first_system
        first_system += z.size
        phases.append(bare)
    return phases


def vary_milky_way(rng: np.random.Generator, milky_way: Phases) -> None:
    """Change it in place: near the plane its sodium is far stronger than its calcium, and its clouds are cold."""
    count = milky_way.row.size
    milky_way.columns[:, IONS.index("NaI")] *= rng.lognormal(0, 1.2, (count, 1))
    milky_way.b_kms[:] *= rng.uniform(0.4, 1.1, (count, 1))


def draw_inverted_absorbers(
    rng: np.random.Generator, wave: np.ndarray, z_qso: np.ndarray, lsf_sigma_kms: np.ndarray
) -> np.ndarray:
    """Excess flux over the continuum, shaped like a second set of absorbers, in the first few spectra.

    It teaches the continuum not to climb onto clustered emission, which would turn the gaps into lines.
    The spectra keep their true absorbers, so that it is no sign of there being nothing to find.
    """
    transmission, z_qso = np.ones_like(lsf_sigma_kms), z_qso[: int(INVERTED_FRACTION * z_qso.size)]
    imprint_outflows(rng, transmission[: z_qso.size], wave, z_qso, z_qso, INVERTED_OUTFLOW_FRACTION)
    for phase in draw_metals(rng, z_qso)[1]:
        imprint(phase, transmission, wave, lsf_sigma_kms)
    return 1 - transmission


def lose_coverage(rng: np.random.Generator, ivar: np.ndarray) -> None:
    """Mask either end, or both, of some spectra, as a dead arm or an older instrument does."""
    pixels = ivar.shape[1]
    rows = np.flatnonzero(rng.random(len(ivar)) < PARTIAL_COVERAGE_FRACTION)
    lost = (rng.random((2, rows.size)) ** 3 * 0.45 * pixels * rng.choice([1, 1.8], rows.size)).astype(int)
    mask_runs(ivar, rows, np.zeros_like(rows), np.minimum(lost[0], pixels - lost[1] - pixels // 10))
    mask_runs(ivar, rows, pixels - lost[1], np.full_like(rows, pixels))


def add_artefacts(
    rng: np.random.Generator, wave: np.ndarray, flux: np.ndarray, ivar: np.ndarray, continuum: np.ndarray
) -> None:
    """Flat-field ripples, and emission from cosmic rays, neighbouring fibres and foreground galaxies."""
    count, velocity_kms = len(flux), C_KMS * np.log(wave)
    ripple = rng.lognormal(np.log(0.0025), 0.6, (count, 1)).astype(np.float32)
    flux *= 1 + ripple * smooth_noise(rng, count, velocity_kms, rng.uniform(70, 200))
    rows = np.repeat(np.arange(count), rng.poisson(rng.exponential(EMISSION_FEATURES_PER_SPECTRUM, count)))
    centres = rng.integers(wave.size, size=rows.size)
    heights = continuum[rows, centres] * rng.lognormal(-0.7, 0.9, rows.size)
    _add_emission(flux, velocity_kms, rows, centres, heights, rng.lognormal(np.log(90), 0.6, rows.size))
    flux[ivar == 0] = 0


@compiled
def _add_emission(
    flux: np.ndarray,
    velocity_kms: np.ndarray,
    rows: np.ndarray,
    centres: np.ndarray,
    heights: np.ndarray,
    sigma_kms: np.ndarray,
) -> None:
    for feature in range(rows.size):
        centre, sigma = velocity_kms[centres[feature]], sigma_kms[feature]
        first, last = (
            np.searchsorted(velocity_kms, centre - 4 * sigma),
            np.searchsorted(velocity_kms, centre + 4 * sigma),
        )
        flux[rows[feature], first:last] += heights[feature] * np.exp(
            -0.5 * ((velocity_kms[first:last] - centre) / sigma) ** 2
        )
