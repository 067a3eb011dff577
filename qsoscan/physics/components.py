"""Voigt components, and the pixels that they are fitted to.

A component is a row of (position, log10 N, ln b). Positions are in km/s. That of a pixel is c ln(wavelength /
Ly-alpha), and that of a component is c ln(1 + z), where its Ly-alpha would lie.
"""

from typing import NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA, LYMAN_SERIES
from qsoscan.physics.voigt import core_and_wing, line_shape

PARAMETER_COUNT = 3
POSITION, LOG_N, LN_B = range(PARAMETER_COUNT)
LOG_NHI = LOG_N  # its name for hydrogen
LYMAN_ALPHA_ONLY = LYMAN_SERIES[:1]
# A line is computed only out to this optical depth, which is below the noise of any spectrum.
NEGLIGIBLE_DEPTH = 1e-3
# Wider pixels get several samples of the model, so that they do not miss the core of a narrow line.
MAX_SAMPLE_KMS = 6.0
# The line spread is cut off here, at 1% of its peak.
KERNEL_SIGMAS = 3.0
# That holds for this share of the pixels, so that a few very narrow ones do not lengthen every kernel.
WHOLE_KERNEL_SHARE = 0.95
# These bound the memory, whatever the pixels and the line spread.
MAX_SAMPLES_PER_PIXEL, MAX_MARGIN_SAMPLES = 16, 60
# A pixel takes the kernel of the one before, if their variances differ by less than this share.
SAME_KERNEL = 2e-3


class Pixels(NamedTuple):
    """Normalised flux. Pixel i of a model is `kernel[i]` times the samples from `i * samples_per_pixel` on."""

    position: np.ndarray  # (pixels,)
    flux: np.ndarray  # (pixels,)
    weight: np.ndarray  # (pixels,), its inverse variance
    sample_position: np.ndarray  # (samples,): where a model is computed, with a margin at each end
    samples_per_pixel: int
    kernel: np.ndarray  # (pixels, taps): the line spread and the pixel's own width, summing to 1


class Shape(NamedTuple):
    """A line's Voigt profile."""

    offset_kms: float  # of its centre from its component's position
    depth: float  # optical depth at the centre
    damping: float  # the Voigt parameter a
    b_kms: float
    reach_kms: float  # beyond which both the core and the wing are negligible


def position_of(wave: np.ndarray) -> np.ndarray:
    return C_KMS * np.log(wave / LYMAN_ALPHA)


def redshift_of(position: np.ndarray) -> np.ndarray:
    return np.expm1(position / C_KMS)


def wave_of(position: np.ndarray) -> np.ndarray:
    return LYMAN_ALPHA * np.exp(position / C_KMS)


def as_components(z: np.ndarray, log_n: np.ndarray, b_kms: np.ndarray) -> np.ndarray:
    return np.column_stack((C_KMS * np.log1p(z), log_n, np.log(b_kms)))


def make_pixels(
    position: np.ndarray,
    flux: np.ndarray,
    weight: np.ndarray,
    lsf_sigma_kms: np.ndarray | float,
    max_sample_kms: float = MAX_SAMPLE_KMS,
) -> Pixels:
    """Give normalised pixels, which may have gaps, the samples and Gaussian kernels through which they see a model."""
    width, lsf_sigma_kms = pixel_widths(position), np.full(position.size, lsf_sigma_kms, float)
    samples = min(int(np.ceil(np.median(width) / max_sample_kms)), MAX_SAMPLES_PER_PIXEL)
    sigma_pixels = np.sqrt(np.quantile(lsf_sigma_kms / width, WHOLE_KERNEL_SHARE) ** 2 + 1 / 12)
    margin = min(int(KERNEL_SIGMAS * sigma_pixels * samples + 0.5), MAX_MARGIN_SAMPLES)
    return sample_pixels(position, flux, weight, lsf_sigma_kms, samples, margin)


@compiled
def sample_pixels(
    position: np.ndarray, flux: np.ndarray, weight: np.ndarray, lsf_sigma_kms: np.ndarray, samples: int, margin: int
) -> Pixels:
    """`make_pixels` for compiled code: so many `samples` to a pixel, and kernels that reach `margin` more each way.

    There must be two pixels or more. Those whose kernels reach across a gap see it badly, and should have no weight.
    """
    size, width = position.size, pixel_widths(position)
    sample_position, kernel = np.empty(size * samples + 2 * margin), np.empty((size, samples + 2 * margin))
    for sample in range(sample_position.size):
        index = min(max((sample - margin + 0.5) / samples - 0.5, 0.0), size - 1.0)
        pixel = min(int(index), size - 2)
        sample_position[sample] = position[pixel] + (index - pixel) * (position[pixel + 1] - position[pixel])
    variance = 0.0
    for pixel, taps in enumerate(kernel):
        own_variance = (lsf_sigma_kms[pixel] / width[pixel]) ** 2 + 1 / 12
        if abs(own_variance - variance) < SAME_KERNEL * variance:
            for tap in range(taps.size):
                taps[tap] = kernel[pixel - 1, tap]
            continue
        variance, total = own_variance, 0.0
        for tap in range(taps.size):
            taps[tap] = np.exp(-0.5 * ((tap - margin + 0.5) / samples - 0.5) ** 2 / variance)
            total += taps[tap]
        for tap in range(taps.size):
            taps[tap] /= total
    return Pixels(position, flux, weight, sample_position, samples, kernel)


@compiled
def pixel_widths(position: np.ndarray) -> np.ndarray:
    """Each pixel's distance from its nearer neighbour, which is never that across a gap."""
    width, last = np.empty(position.size), position.size - 1
    for pixel in range(position.size):
        before, after = max(pixel, 1), min(pixel + 1, last)
        width[pixel] = min(position[before] - position[before - 1], position[after] - position[after - 1])
    return width


@compiled
def shape_of(transition: np.ndarray, log_n: float, ln_b: float) -> Shape:
    """The profile of a line, given the rest wavelength, oscillator strength and decay rate of its transition."""
    b_kms = np.exp(ln_b)
    depth, damping = line_shape(transition[0], transition[1], transition[2], 10**log_n, b_kms)
    contrast = depth / NEGLIGIBLE_DEPTH
    # In units of b, the core falls as exp(-x^2) and the wing as a / (sqrt(pi) x^2). Every line reaches x = 2.
    reach_squared = max(np.log(contrast), contrast * damping / np.sqrt(np.pi), 4.0)
    return Shape(C_KMS * np.log(transition[0] / LYMAN_ALPHA), depth, damping, b_kms, b_kms * np.sqrt(reach_squared))


@compiled
def doppler_widths(apart_kms: float, b_kms: float) -> float:
    """The distance from a line's centre in frequency, which differs from that in position far out in a damping wing."""
    return apart_kms * (1 - apart_kms / (2 * C_KMS)) / b_kms


@compiled
def add_optical_depth(
    tau: np.ndarray, position: np.ndarray, components: np.ndarray, transitions: np.ndarray, sign: float
) -> None:
    """Add lines to `tau`, at these ascending positions, or with a `sign` of -1 take them out again.

    `transitions` has a row for each component, or one for them all.
    """
    for line, component in enumerate(components):
        transition = transitions[line % len(transitions)]
        offset, depth, damping, b_kms, reach = shape_of(transition, component[LOG_N], component[LN_B])
        centre = component[POSITION] + offset
        for sample in range(np.searchsorted(position, centre - reach), np.searchsorted(position, centre + reach)):
            core, wing = core_and_wing(doppler_widths(position[sample] - centre, b_kms), damping)
            tau[sample] += sign * depth * (core + wing)


@compiled
def observe_samples(kernel: np.ndarray, samples_per_pixel: int, samples: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the pixels that `kernel`'s first rows make of `samples`."""
    for pixel in range(out.size):
        total = 0.0
        for tap in range(kernel.shape[1]):
            total += kernel[pixel, tap] * samples[np.uint64(pixel * samples_per_pixel + tap)]
        out[pixel] = total


def optical_depth(
    position: np.ndarray, components: np.ndarray, transitions: np.ndarray = LYMAN_ALPHA_ONLY
) -> np.ndarray:
    """The summed optical depth of some lines at these ascending positions."""
    tau = np.zeros(position.size)
    add_optical_depth(tau, position, np.ascontiguousarray(components), transitions, 1.0)
    return tau


def observed_transmission(pixels: Pixels, tau: np.ndarray) -> np.ndarray:
    """What the pixels see of an optical depth at their samples."""
    transmission = np.empty(pixels.position.size)
    observe_samples(pixels.kernel, pixels.samples_per_pixel, np.exp(-tau), transmission)
    return transmission
