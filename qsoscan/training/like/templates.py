"""From a sample of real spectra to templates for mocks: what is the instrument's is kept, and the quasars' left out."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter1d

from qsoscan.mocks.continua import REST_GRID, draw_continua
from qsoscan.mocks.lookalikes import Template
from qsoscan.networks.grid import SEARCH_REST_RANGE
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.ions import IS_GALACTIC, REST_WAVE
from qsoscan.spectra import LSF_KNOTS
from qsoscan.training.like.sample import Searched
from qsoscan.training.like.stacking import Curve, significant_part, stack

# Spectra are of one setup if the logs of their pixel sizes, and of their resolutions, are this close.
SAME_SETUP = 0.25
# Quasars this close in redshift may be one quasar, whose absorbers would not drop out of a stack.
SAME_QUASAR_KMS = 100.0
# One spectrum gives the instrument's response only on scales beyond its emission lines.
RESPONSE_KMS, RESPONSE_STEP_KMS = 15_000.0, 500.0
MIN_FITTED_REST = 1040.0  # blueward of this, higher Lyman lines leave the continuum in doubt
# On smaller scales, one quasar's continuum differs from the mean one by this share.
QUASAR_VARIETY = 0.1
# However bright the quasar, its normalised flux is no better than this.
CONTINUUM_ERROR = 0.02
# The Milky Way's lines are in every spectrum, but are real, and the mocks have their own.
GALACTIC_KMS = 200.0
# Residuals beyond this many sigma are drawn in, as they are more likely absorbers than noise.
MAX_DEVIATE = 4.0
# The noise's power spectrum is the mean over stretches of this range of pixels, with at least this share usable.
STRETCH_PIXELS = (32, 256)
MIN_USABLE_SHARE = 0.7
MIN_STRETCHES = 8


def make_templates(sample: Sequence[Searched]) -> list[Template]:
    return [template for setup in _setups(sample) for template in _templates_of_setup(setup)]


def _setups(sample: Sequence[Searched]) -> Iterator[list[Searched]]:
    scales = np.log([(_pixel_kms(one), _lsf_sigma_kms(one)) for one in sample])
    is_left = np.ones(len(sample), bool)
    while is_left.any():
        is_alike = is_left & (np.abs(scales - scales[is_left][0]) < SAME_SETUP).all(axis=1)
        yield [sample[index] for index in np.flatnonzero(is_alike).tolist()]
        is_left &= ~is_alike


def _templates_of_setup(setup: list[Searched]) -> Iterator[Template]:
    ends = np.log([one.spectrum.wave[[0, -1]] for one in setup])
    step_kms = _pixel_kms(setup[0]) / 2
    grid = np.exp(np.arange(ends.min(), ends.max(), step_kms / C_KMS))
    line_pixels = max(_lsf_sigma_kms(setup[0]) / step_kms, 1.0)
    position_kms = [C_KMS * np.log1p(one.spectrum.z_qso[0]) for one in setup]
    quasars = [
        setup[index] for index in np.unique(np.floor_divide(position_kms, SAME_QUASAR_KMS), return_index=True)[1]
    ]

    ripples = significant_part(stack([_fine_response(one) for one in quasars], grid))
    pattern = significant_part(stack([_departure(one) for one in quasars], grid), line_pixels).clip(-1, 1)
    pattern[(np.abs(C_KMS * np.log(grid[:, None] / REST_WAVE[IS_GALACTIC])) < GALACTIC_KMS).any(axis=1)] = 0
    excess = significant_part(stack([_excess_scatter(one, grid, pattern) for one in quasars], grid), line_pixels)
    # The excess is in the mean absolute deviate, and noises add in quadrature.
    excess = np.sqrt((1 + excess.clip(0)) ** 2 - 1)
    for one in setup:
        spectrum, wave = one.spectrum, one.spectrum.wave
        with np.errstate(divide="ignore"):
            noise = spectrum.ivar[0] ** -0.5
        own_ripples, own_pattern, own_excess = (
            np.interp(wave, grid, part).astype("f4") for part in (ripples, pattern, excess)
        )
        deviate, is_usable = _deviates(one, own_pattern)
        power = _noise_power(deviate / np.hypot(1, own_excess), is_usable & ~one.in_line)
        response = np.exp(_smooth_response(one)[1] + own_ripples).astype("f4")
        yield Template(
            float(spectrum.z_qso[0]), spectrum.lsf_sigma_kms[0], spectrum.joins, spectrum.normalised, one.searches,
            power, wave, noise, one.continuum / noise, response, own_pattern, own_excess,
        )  # fmt: skip


def _pixel_kms(one: Searched) -> float:
    return float(C_KMS * np.median(np.diff(np.log(one.spectrum.wave))))


def _lsf_sigma_kms(one: Searched) -> float:
    return float(np.interp(np.median(one.spectrum.wave), LSF_KNOTS, one.spectrum.lsf_sigma_kms[0]))


def _beyond_forest(one: Searched) -> np.ndarray:
    """The good pixels at which the flux should follow the fitted continuum."""
    rest_wave = one.spectrum.wave / (1 + one.spectrum.z_qso[0])
    return (one.spectrum.ivar[0] > 0) & (rest_wave > SEARCH_REST_RANGE[0]) & (rest_wave < SEARCH_REST_RANGE[1])


@cache
def _mean_continuum() -> np.ndarray:
    return np.log(draw_continua(np.random.default_rng(0), 200)).mean(axis=0)


def _smooth_response(one: Searched) -> tuple[np.ndarray, np.ndarray]:
    """The log of its continuum over the mocks' mean one, and that smoothed. Both are zero if it came normalised."""
    spectrum, is_good = one.spectrum, one.spectrum.ivar[0] > 0
    if spectrum.normalised:
        return np.zeros(is_good.size), np.zeros(is_good.size)
    velocity_kms, rest_wave = C_KMS * np.log(spectrum.wave), spectrum.wave / (1 + spectrum.z_qso[0])
    ratio = np.log(np.where(is_good, one.continuum, 1)) - np.interp(rest_wave, REST_GRID, _mean_continuum())
    # The fitted continuum is good only as far as the search reaches, and is held level beyond.
    known = np.flatnonzero(is_good & (rest_wave > MIN_FITTED_REST) & (rest_wave < SEARCH_REST_RANGE[1]))
    known = known if known.size else np.flatnonzero(is_good)
    ratio -= np.median(ratio[known])
    knots = np.arange(velocity_kms[known[0]], velocity_kms[known[-1]] + RESPONSE_STEP_KMS, RESPONSE_STEP_KMS)
    coarse = np.interp(knots, velocity_kms[known], ratio[known])
    smooth = gaussian_filter1d(coarse, RESPONSE_KMS / RESPONSE_STEP_KMS, mode="nearest")
    return ratio, np.interp(velocity_kms, knots, smooth)


def _fine_response(one: Searched) -> Curve:
    ratio, smooth = _smooth_response(one)
    return Curve(one.spectrum.wave, ratio - smooth, np.where(_beyond_forest(one), QUASAR_VARIETY, np.inf))


def _departure(one: Searched) -> Curve:
    """Its normalised flux, less one."""
    flat, is_usable = one.spectrum.divided_by(one.continuum), _beyond_forest(one)
    error = np.sqrt(1 / np.where(is_usable, flat.ivar[0], 1) + CONTINUUM_ERROR**2)
    return Curve(flat.wave, np.where(is_usable, flat.flux[0] - 1, 0), np.where(is_usable, error, np.inf))


def _deviates(one: Searched, pattern: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its residuals in sigma, and where they can be used."""
    deviate = (one.spectrum.flux[0] - one.continuum * (1 + pattern)) * np.sqrt(one.spectrum.ivar[0])
    return deviate.clip(-MAX_DEVIATE, MAX_DEVIATE), _beyond_forest(one)


def _excess_scatter(one: Searched, grid: np.ndarray, pattern: np.ndarray) -> Curve:
    """The size of each residual over its usual size, less one."""
    deviate, is_usable = _deviates(one, np.interp(one.spectrum.wave, grid, pattern))
    size = np.abs(deviate)
    usual = size[is_usable].mean() if size[is_usable].any() else 1.0
    return Curve(one.spectrum.wave, size / usual - 1, np.where(is_usable, 1.0, np.inf))


def _noise_power(deviate: np.ndarray, is_usable: np.ndarray) -> np.ndarray:
    """Welch's estimate of the power spectrum of the deviates, or that of white noise if too few are usable."""
    length = int(np.clip(2 ** np.rint(np.log2(is_usable.sum() + 1) / 2), *STRETCH_PIXELS))
    taper = np.hanning(length) * sliding_window_view(is_usable, length)[:: length // 2]
    kept = taper.sum(axis=1) > MIN_USABLE_SHARE * np.hanning(length).sum()
    if kept.sum() < MIN_STRETCHES:
        return np.ones(2)
    tapered = (taper * sliding_window_view(deviate, length)[:: length // 2])[kept]
    return np.square(np.abs(np.fft.rfft(tapered))).sum(axis=0) / np.square(taper[kept]).sum()
