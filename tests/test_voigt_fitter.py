"""The general Voigt fitter, against profiles made by scipy."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from scipy.special import voigt_profile

from qsoscan.physics.atomic import C_KMS, LYMAN_SERIES, TAU_KMS_PER_COLUMN
from qsoscan.physics.cholesky import inverse, solve
from qsoscan.physics.components import make_pixels, position_of, wave_of
from qsoscan.physics.least_squares import HELD, Prior, Profiles, covariance_of, fit_profiles

CIV = np.array([(1548.204, 0.1899, 2.643e8), (1550.781, 0.09475, 2.628e8)])
CONTINUUM = Prior(0.2, scatter=0.1)


def observe(transitions, log_n, b_kms, half_width_kms, pixel_kms, lsf_sigmas_kms):
    """One stretch around each transition of a cloud at z = 0, each with its own line spread."""
    step, positions, fluxes = pixel_kms / 20, [], []
    for (centre, _, _), sigma in zip(transitions, lsf_sigmas_kms, strict=True):
        fine = position_of(centre) + np.arange(-half_width_kms, half_width_kms, step)
        tau = sum(
            TAU_KMS_PER_COLUMN * 10**log_n * f * wave * voigt_profile(
                C_KMS * (wave / wave_of(fine) - 1), b_kms / np.sqrt(2), gamma * wave * 1e-13 / (4 * np.pi)
            )
            for wave, f, gamma in transitions
        )  # fmt: skip
        positions.append(fine.reshape(-1, 20).mean(axis=1))
        fluxes.append(gaussian_filter1d(np.exp(-tau), sigma / step).reshape(-1, 20).mean(axis=1))
    return np.concatenate(positions), np.concatenate(fluxes), np.repeat(lsf_sigmas_kms, positions[0].size)


def test_a_damped_profile_on_survey_pixels_with_sloping_continua_and_b_held():
    transitions = LYMAN_SERIES[[1, 0]]
    position, flux, lsf = observe(transitions, 21.0, 28.0, 7000, 70, [80.0, 55.0])
    flux *= np.append(np.full(200, 0.9), 1.05 + 0.04 * np.linspace(-1, 1, 200))
    pixels = make_pixels(position, flux, np.full(400, 1e4), lsf, max_sample_kms=80)
    priors = np.array([Prior(200.0), Prior(0.3), HELD, *4 * [CONTINUUM]])
    profiles = Profiles(transitions, np.array([(0, 1, 2)] * 2), np.array([(0, 200, 3, 2), (200, 400, 5, 2)]), priors)
    start = np.array([150, 20.4, np.log(28), 0, 0, 0, 0])
    fit = fit_profiles(pixels, np.zeros(pixels.sample_position.size), profiles, start)
    assert fit.values[0] == pytest.approx(0, abs=2) and fit.values[2] == np.log(28)
    assert fit.values[[1, 3, 4, 5, 6]] == pytest.approx([21, -0.1, 0, 0.05, 0.04], abs=0.004)


def test_an_unresolved_saturated_doublet_gets_its_column_and_an_honest_error():
    position, flux, lsf = observe(CIV, 14.0, 9.0, 200, 10, [14.0, 14.0])
    priors = np.array([Prior(20.0), Prior(0.5), Prior(0.4), CONTINUUM])
    profiles = Profiles(CIV, np.array([(0, 1, 2)] * 2), np.array([(0, 40, 3, 1), (40, 80, 3, 1)]), priors)
    fits = []
    for noise in np.random.default_rng(0).normal(0, 0.005, (100, flux.size)):
        pixels = make_pixels(position, flux + noise, np.full(flux.size, 0.005**-2), lsf, max_sample_kms=4)
        fits.append(fit_profiles(pixels, np.zeros(pixels.sample_position.size), profiles, np.array([8, 13.3, 3.0, 0])))
    values = np.array([fit.values for fit in fits])
    assert values.mean(axis=0) == pytest.approx([0, 14, np.log(9), 0], abs=0.03)
    assert values.std(axis=0) == pytest.approx(np.sqrt(np.diag(covariance_of(fits[0]))), rel=0.25)


def test_without_data_the_priors_and_bounds_decide():
    pixels = make_pixels(np.arange(50.0), np.ones(50), np.zeros(50), 2.0)
    priors = np.array([Prior(9, 3.0, 0.5), Prior(9, 20.0, 0.1, upper=14.0), Prior(9, -1.0, 0.2, relative_to=0)])
    profiles = Profiles(CIV[:1].copy(), np.array([(0, 1, 2)]), np.array([(0, 50, 0, 0)]), priors)
    fit = fit_profiles(pixels, np.zeros(pixels.sample_position.size), profiles, np.array([0, 13.0, 0]))
    assert fit.values == pytest.approx([3, 14, 2], abs=0.05)
    assert np.diag(covariance_of(fit))[[0, 2]] == pytest.approx([0.25, 0.29])


def test_the_small_solver_agrees_with_lapack():
    rows = np.random.default_rng(1).normal(size=(40, 17))
    matrix = rows.T @ rows
    np.testing.assert_allclose(inverse(matrix), np.linalg.inv(matrix), atol=1e-12)
    np.testing.assert_allclose(solve(matrix, rows[0]), np.linalg.solve(matrix, rows[0]))
