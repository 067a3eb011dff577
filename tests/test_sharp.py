"""The metal search at R = 7000 and over, on spectra built here and on real ones."""

import numpy as np
import pytest
from conftest import assert_same_rows, search_files

from qsoscan.mocks.tellurics import draw_transmission
from qsoscan.networks.grid import CELLS
from qsoscan.physics.atomic import C_KMS, FWHM_PER_SIGMA
from qsoscan.readers.source import ReaderDefaults
from qsoscan.search.metals.detect.packed import pack_spectra
from qsoscan.search.metals.detect.peaks import find_peaks
from qsoscan.search.metals.detect.zoomed import zoom_sharp_spectra
from qsoscan.search.prepare import prepare
from qsoscan.search.preprocess.resample import to_grid
from qsoscan.search.scan import scan
from qsoscan.spectra import LSF_KNOTS, Spectra

Z_QSO, CIV = 3.2, (1548.204, 1550.781)


def observe(lines=(), resolving_power=45_000, snr=60.0, span=(5080, 6600), spoil=None, seed=0):
    """Normalised, with `lines` of (wavelength, equivalent width in km/s, b). `snr` is per km/s."""
    lsf_kms = C_KMS / resolving_power / FWHM_PER_SIGMA
    wave = np.exp(np.arange(*np.log(span), 0.8 * lsf_kms / C_KMS))
    depth = np.zeros(wave.size)
    for centre, ew_kms, b_kms in lines:
        sigma_kms = np.hypot(b_kms / np.sqrt(2), lsf_kms)
        depth += (
            ew_kms * np.exp(-0.5 * (C_KMS * np.log(wave / centre) / sigma_kms) ** 2) / np.sqrt(2 * np.pi) / sigma_kms
        )
    error, rng = 1 / (snr * np.sqrt(0.8 * lsf_kms)), np.random.default_rng(seed)
    flux = (1 - depth) * (spoil(wave, lsf_kms) if spoil else 1) + rng.normal(0, error, (1, wave.size))
    lsf = np.full((1, LSF_KNOTS.size), lsf_kms, "f4")
    return Spectra(
        wave, flux.astype("f4"), np.full(flux.shape, error**-2, "f4"), lsf, np.array([Z_QSO]), normalised=True
    )


def civ(z, ew_kms=2.0, b_kms=8.0, kms=0.0):
    stretch = (1 + z) * np.exp(kms / C_KMS)
    return [(CIV[0] * stretch, ew_kms, b_kms), (CIV[1] * stretch, ew_kms / 2, b_kms)]


def civ_rows(networks, *spectra):
    absorbers = scan(networks, prepare(spectra), forests=False)["absorbers"]
    return absorbers[absorbers["ion"] == b"CIV"]


def ripples(wave, _):
    return 1 + 0.02 * np.sin(C_KMS * np.log(wave) / 400)


def test_a_weak_line_on_a_wrong_continuum_keeps_its_significance_and_width():
    gridded, continuum = to_grid([observe([(5600, 1.0, 8.0)], snr=150.0, spoil=ripples)]), np.ones((1, CELLS), "f4")
    packed = pack_spectra(gridded, continuum)
    centre, half_width, snr, _ = find_peaks(packed, zoom_sharp_spectra(gridded, continuum, packed), 0, 5.5)
    sigma_kms = np.hypot(8 / np.sqrt(2), 2.83)
    assert gridded.observed_wave(0, centre - packed.origin[0]) == pytest.approx([5600], abs=0.04)
    assert snr == pytest.approx([150 / np.sqrt(2 * np.sqrt(np.pi) * sigma_kms)], rel=0.25)
    assert half_width * 40 == pytest.approx([1.645 * sigma_kms], rel=0.35)


@pytest.mark.parametrize(("resolving_power", "ew_kms"), [(9000, 4.0), (45_000, 2.5), (150_000, 2.5)])
def test_a_narrow_weak_doublet_is_named(networks, resolving_power, ew_kms):
    spectra = (observe(civ(2.8, ew_kms), resolving_power, snr=25.0, spoil=ripples, seed=seed) for seed in range(6))
    rows = civ_rows(networks, *spectra)
    is_true = np.abs(rows["z"] - 2.8) < 3e-4
    assert is_true.sum() >= 5 and np.median(rows["probability"][is_true]) > 0.9
    assert not (rows["probability"][~is_true] > 0.8).any()


def test_a_doublet_on_the_quasars_ly_alpha_is_found(networks):
    z = 1220 * (1 + Z_QSO) / CIV[0] - 1
    assert civ_rows(networks, observe(civ(z, 8.0)))["z"] == pytest.approx([z], abs=1e-4)


def test_profiles_that_differ_count_against_a_doublet(networks):
    narrow, broad = civ(2.8, 6.0, b_kms=5.0), civ(2.8, 6.0, b_kms=40.0)
    rows = civ_rows(networks, observe(narrow), observe(broad), observe([broad[0], narrow[1]]))
    probability = np.bincount(rows["spectrum"], rows["probability"], 3)
    assert min(probability[:2]) > 0.95 and probability[2] < 0.85


@pytest.mark.parametrize(("apart_kms", "systems"), [(130, 1), (280, 2)])
def test_clouds_within_200_kms_are_one_system(networks, apart_kms, systems):
    rows = civ_rows(networks, observe(civ(2.8, 6.0) + civ(2.8, 4.0, kms=apart_kms)))
    assert rows.size == systems
    assert rows["ew_rest"].sum() == pytest.approx(10 / C_KMS * CIV[0], rel=0.15)


def test_an_uncorrected_sky_makes_no_absorber_and_its_oxygen_is_not_coverage(networks):
    def sky(wave, lsf_kms):
        return draw_transmission(np.random.default_rng(1), wave, lsf_kms)

    tables = scan(networks, prepare([observe(snr=25.0, span=(6600, 9800), spoil=sky)]), forests=False)
    assert (tables["absorbers"]["probability"] > 0.7).sum() == tables["bals"].size == 0
    covered = [
        ((tables["coverage"]["wave_min"] < at) & (at < tables["coverage"]["wave_max"])).any() for at in (7500, 7640)
    ]
    assert covered == [True, False]


def test_rows_do_not_depend_on_the_other_spectra(networks):
    def sharp():
        return observe(civ(2.8, 5.0) + civ(3.0, 3.0), spoil=ripples)

    alone = civ_rows(networks, sharp())
    together = civ_rows(networks, observe(resolving_power=9000), observe(resolving_power=2000), sharp(), observe())
    together = together[together["spectrum"] == 2]
    together["spectrum"], together["system"] = 0, together["system"] - together["system"][0] + alone["system"][0]
    assert alone.size == 2
    assert_same_rows(alone, together)


@pytest.mark.parametrize(
    ("file", "z_qso", "transition", "waves"),
    [
        ("HE1122-1648.fits", 2.397, b"CIV_1548", [4745, 4769, 4964, 4978]),
        ("Q1422+2309.fits", 3.62, b"NaI_5891", [5891.5]),
    ],
)
def test_plain_doublets_in_real_echelle_spectra_are_named(networks, real_data, file, z_qso, transition, waves):
    lines = search_files(networks, real_data / "echelle" / file, z=z_qso, defaults=ReaderDefaults(45_000.0))["lines"]
    named = lines["wave"][lines["transition"] == transition]
    assert np.abs(named[:, None] - waves).min(axis=0) == pytest.approx(0, abs=1.5)
