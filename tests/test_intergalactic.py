"""The training mocks' forest, out to reionisation."""

import numpy as np
import pytest

from qsoscan.mocks.hydrogen import draw_forest
from qsoscan.mocks.intergalactic import lyman_series
from qsoscan.physics.atomic import LYMAN_SERIES

REST_WAVE = np.geomspace(850, 1400, 3000)


def transmission(z_qso, low, high):
    """The mean of each of 100 sightlines between two rest wavelengths."""
    forests = draw_forest(np.random.default_rng(0), REST_WAVE * (1 + z_qso), np.full(100, z_qso), 30.0, True)
    return forests[:, (low < REST_WAVE) & (high > REST_WAVE)].mean(axis=1)


@pytest.mark.parametrize(("z", "observed"), [(3.0, 0.69), (5.0, 0.16), (5.6, 0.045), (6.0, 0.01)])
def test_the_forest_darkens_as_observed(z, observed):
    z_qso = (1 + z) * 1215.67 / 1100 - 1
    assert transmission(z_qso, 1080, 1120).mean() == pytest.approx(observed, rel=0.3)


def test_at_z_6_some_stretches_are_troughs_and_others_are_not():
    depth = -np.log(transmission(6.5, 1100, 1125) + 1e-9)
    assert np.percentile(depth, 10) < 3.5 and np.percentile(depth, 90) > 5.5


def test_a_quasar_lights_its_near_zone_and_neutral_gas_shades_its_red_side():
    assert np.median(transmission(6.5, 1212, 1215)) > 0.3 > 30 * np.median(transmission(6.5, 1150, 1180))
    assert 0.8 < np.median(transmission(7.5, 1228, 1232)) < 0.97
    assert np.median(transmission(5.5, 1228, 1232)) == pytest.approx(1)


def test_lyman_limits_shorten_the_free_path_with_redshift():
    early, late = (transmission(z, 855, 865).mean() / transmission(z, 930, 950).mean() for z in (4.5, 3.0))
    assert early < 0.3 < late < 0.8


def test_the_formulae_give_the_measured_lyman_lines():
    assert lyman_series()[:4] == pytest.approx(LYMAN_SERIES[:4, :2], rel=1e-3)
