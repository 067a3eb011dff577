import numpy as np
import pytest
from scipy.special import voigt_profile

from qsoscan.physics.atomic import C_KMS, LYMAN_SERIES, TAU_KMS_PER_COLUMN
from qsoscan.physics.troughs import measure_troughs
from qsoscan.physics.voigt import voigt_optical_depth


@pytest.mark.parametrize("velocity_kms", [0.0, 20.0, 60.0, 300.0, 3000.0])
def test_voigt_agrees_with_the_exact_profile(velocity_kms):
    wave, oscillator, gamma = LYMAN_SERIES[0]
    lorentz_kms = gamma * wave * 1e-13 / (4 * np.pi)
    exact = TAU_KMS_PER_COLUMN * 1e20 * oscillator * wave * voigt_profile(velocity_kms, 30 / np.sqrt(2), lorentz_kms)
    ours = voigt_optical_depth(wave / (1 + velocity_kms / C_KMS), wave, oscillator, gamma, 1e20, 30.0)
    assert ours == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize(
    ("v_min", "v_max", "ai", "bi"),
    [(5000, 10000, 2500, 1500), (1000, 6000, 2500, 500), (8000, 9000, 500, 0), (24000, 28000, 500, 0)],
)
def test_indices_of_a_box_trough(v_min, v_max, ai, bi):
    edges = np.arange(30000.0, -2000, -50)
    inside = (edges[1:] >= v_min) & (edges[:-1] <= v_max)
    (trough,) = measure_troughs(edges, np.where(inside, 0.45, 1.0), inside)
    assert trough == pytest.approx((v_min, min(v_max, 25000), ai, bi))


def test_a_narrow_dip_is_no_trough():
    edges = np.arange(30000.0, -2000, -50)
    inside = (edges[1:] >= 5000) & (edges[:-1] <= 5400)
    assert measure_troughs(edges, np.where(inside, 0.1, 1.0), inside) == []
