"""What the judge is told of the pixels in and around each candidate system's anchor and partner lines."""

import numpy as np

from qsoscan.networks.grid import FOLD, PIXEL_KMS, REST_START
from qsoscan.networks.judge import SharpEvidence, Surroundings
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.sky import ALL_BANDS, telluric_depth
from qsoscan.search.metals.detect.packed import FIRST_SHARP_PIXEL, PackedSpectra, lsf_sigma_at
from qsoscan.search.metals.detect.zoomed import NARROWEST_VARIANCE, ZoomedSpectra, filter_zoomed
from qsoscan.search.preprocess.resample import unshifted_pixel

# At each pixel of the grid of a quasar at redshift zero, to just past the last band.
TELLURIC_DEPTH = telluric_depth(
    REST_START * np.exp((np.arange(unshifted_pixel(ALL_BANDS[-1, 1]) + 1) + 0.5) * PIXEL_KMS / C_KMS)
).astype(np.float32)
# A line's weight is compared with that of the pixels at these distances, which are clear of a sky line.
NEARBY_PIXELS = np.array([-11, -6, 6, 11])
# Profiles are compared at these distances from their centres, in sigma. The outer two are the flanks.
PROFILE_SIGMAS = np.array([-3.2, -1.8, -0.9, 0.0, 0.9, 1.8, 3.2])
# Saturation and the continuum change one line's profile against another's by about this share of its depth.
PROFILE_ERROR = 0.08
# Other lines are counted within this many pixels (1200 km/s), and emission is sought within this many.
CROWD_PIXELS, EMISSION_PIXELS = 30, 3
CROWD_SNR = 2.5
# How clean the spectrum is shows in the share of its pixels past this S/N, either way, within 10,000 km/s.
# That is less than the blank between packed spectra.
STRAY_SNR, STRAY_PIXELS = 3.0, 501


def read_surroundings(packed: PackedSpectra, row: np.ndarray, centre: np.ndarray, has_data: np.ndarray) -> Surroundings:
    """`centre` and `has_data` are (systems, 2), for the anchor and its partner."""
    pixel = np.where(has_data, centre, centre[:, :1]).astype(np.int64)
    nearby_weight = packed.weight.take(pixel[..., None] + NEARBY_PIXELS, mode="clip").mean(axis=2)
    return Surroundings(
        telluric_depth=TELLURIC_DEPTH.take(pixel + (packed.shift - packed.origin)[row, None], mode="clip"),
        excess_variance=(nearby_weight + 1e-9) / (packed.weight.take(pixel, mode="clip") + 1e-9),
    )


def read_sharp_evidence(
    packed: PackedSpectra, zoomed: ZoomedSpectra, row: np.ndarray, centre: np.ndarray, has_data: np.ndarray,
    intrinsic_variance: np.ndarray, redshift_pixel: np.ndarray, screen_logit: np.ndarray,
) -> SharpEvidence:  # fmt: skip
    """For systems in sharp spectra. `centre` and `has_data` are as above, and the rest are (systems,)."""
    centre = np.where(has_data, centre, centre[:, :1])
    lsf_sigma = lsf_sigma_at(packed, centre[:, 0])
    sigma = np.sqrt(intrinsic_variance + lsf_sigma**2)
    # Filters about half as wide as the lines, or as narrow as the instrument allows, trace their profiles.
    places = (centre[..., None] + sigma[:, None, None] * PROFILE_SIGMAS).reshape(row.size, 2 * PROFILE_SIGMAS.size)
    narrow = np.maximum(sigma**2 / 4 - lsf_sigma**2, NARROWEST_VARIANCE)[:, None]
    snr, sensitivity = (
        values.reshape(row.size, 2, PROFILE_SIGMAS.size) for values in filter_zoomed(zoomed, row, places, narrow)
    )
    ratio, mismatch, shift = _compare_profiles(snr, sensitivity) * has_data[:, 1]

    pixel = centre.astype(np.int64)
    around = zoomed.typical_snr.take(pixel[..., None] + np.arange(-CROWD_PIXELS, CROWD_PIXELS + 1), mode="clip")
    return SharpEvidence(
        lsf_sigma_pixels=lsf_sigma,
        from_forest_kms=(centre.min(axis=1) - packed.origin[row] - FIRST_SHARP_PIXEL) * PIXEL_KMS,
        neighbour_logit=_neighbour_logit(row, redshift_pixel, screen_logit),
        profile_ratio=ratio,
        profile_mismatch=mismatch,
        profile_shift=shift,
        stray_emission=_running_share(zoomed.typical_snr < -STRAY_SNR, zoomed.typical_snr != 0, pixel[:, 0]),
        stray_absorption=_running_share(zoomed.typical_snr > STRAY_SNR, zoomed.typical_snr != 0, pixel[:, 0]),
        flank_snr=snr[..., [0, -1]].mean(axis=2),
        emission_snr=-around[..., CROWD_PIXELS - EMISSION_PIXELS : CROWD_PIXELS + EMISSION_PIXELS + 1].min(axis=2),
        crowding=(around > CROWD_SNR).mean(axis=2),
        noise_scale=zoomed.noise_scale.take(pixel, mode="clip"),
    )


def _running_share(is_counted: np.ndarray, has_data: np.ndarray, pixel: np.ndarray) -> np.ndarray:
    ends = pixel[:, None] + [-STRAY_PIXELS // 2, STRAY_PIXELS // 2]
    return np.divide(
        *(np.diff(np.cumsum(values).take(ends, mode="clip")).ravel() + 0.5 for values in (is_counted, has_data))
    )


def _compare_profiles(snr: np.ndarray, sensitivity: np.ndarray) -> np.ndarray:
    """The partner's depth over the anchor's; the mean chi-squared left by that scaling; and its skew, in sigma."""
    (anchor, partner), (anchor_variance, partner_variance) = (
        values.transpose(1, 0, 2)[..., 1:-1] for values in (snr / (sensitivity + 1e-3), (sensitivity + 1e-3) ** -2.0)
    )
    weight = np.exp(-0.5 * PROFILE_SIGMAS[1:-1] ** 2) / (anchor_variance + partner_variance)
    ratio = ((weight * partner).sum(axis=1) / np.maximum((weight * anchor).sum(axis=1), 1e-9)).clip(0, 4)
    scaled = ratio[:, None] * anchor
    floor = PROFILE_ERROR * scaled.max(axis=1, keepdims=True)
    residual = (partner - scaled) / np.sqrt(partner_variance + ratio[:, None] ** 2 * anchor_variance + floor**2)
    skew = residual @ PROFILE_SIGMAS[1:-1] / np.linalg.norm(PROFILE_SIGMAS[1:-1])
    return np.array([ratio, (residual**2).mean(axis=1), np.abs(skew)])


def _neighbour_logit(row: np.ndarray, redshift_pixel: np.ndarray, screen_logit: np.ndarray) -> np.ndarray:
    """The best log odds of the other systems within a cell (320 km/s), since gas comes in groups of clouds."""
    order = np.lexsort((redshift_pixel, row))
    row, redshift_pixel, screen_logit = row[order], redshift_pixel[order], screen_logit[order]
    best = np.full(row.size, -np.inf)
    for step in range(1, 6):
        near = (row[step:] == row[:-step]) & (redshift_pixel[step:] - redshift_pixel[:-step] < FOLD)
        best[step:] = np.maximum(best[step:], np.where(near, screen_logit[:-step], -np.inf))
        best[:-step] = np.maximum(best[:-step], np.where(near, screen_logit[step:], -np.inf))
    return best[np.argsort(order)]
