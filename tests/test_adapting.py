"""`train --like`, on a small made-up instrument whose faults are known."""

import json
from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table
from conftest import command
from scipy.ndimage import uniform_filter1d

from qsoscan.mocks.instruments import Instrument
from qsoscan.mocks.sightlines import Population, draw_mocks
from qsoscan.networks.store import load_network
from qsoscan.run.settings import Reading
from qsoscan.training import loop
from qsoscan.training.like import sample, session
from qsoscan.training.like.templates import make_templates

WAVE, COUNT, SNR = np.arange(5000.0, 6500.0), 30, 20.0
DIP, DIP_DEPTH, GAP, SKY = 5700.0, 0.3, (6100.0, 6130.0), 6300.0


def observe(rng, instrument, continuum, model, snr):
    """Noise that three pixels share, a dip in every spectrum, a gap, and a sky line that the errors do not show."""
    sigma = np.median(continuum, axis=1, keepdims=True) / snr[:, None] * np.ones(WAVE.size)
    noise = uniform_filter1d(rng.standard_normal(model.shape), 3)
    noise += 3 * rng.standard_normal((len(model), 1)) * np.exp(-0.5 * ((WAVE - SKY) / 1.5) ** 2)
    flux = model * (1 - DIP_DEPTH * np.exp(-0.5 * ((WAVE - DIP) / 1.5) ** 2)) + sigma * noise
    return flux.astype("f4"), (sigma**-2 * ((GAP[0] > WAVE) | (GAP[1] < WAVE))).astype("f4")


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """The user's files, as a Reading."""
    root = tmp_path_factory.mktemp("user")
    (root / "spectra").mkdir()
    instrument = Instrument(WAVE, ((5000, 1800), (6500, 1800)), 0.0, (), ())
    population = Population("", (2.0, 2.9), SNR, 0.0, outflow_fraction=0.0, instrument=instrument, observe=observe)
    spectra = draw_mocks(np.random.default_rng(4), population, COUNT).spectra
    names = [f"spectra/{row}.csv" for row in range(COUNT)]
    for name, flux, ivar in zip(names, spectra.flux, spectra.ivar, strict=True):
        Table({"wave": WAVE, "flux": flux, "ivar": ivar}).write(root / name)
    Table({"file": names, "z": spectra.z_qso}).write(root / "z.csv")
    return Reading((str(root / "spectra"),), root / "z.csv", resolution=1800, air=False)


def like(user, *more, status=0):
    reading = "--redshifts", user.redshifts, "--resolution", user.resolution, "--vacuum"
    return command("train", "--like", *user.inputs, *reading, *more, status=status)


@pytest.fixture(scope="module")
def read(networks, user):
    return sample.read_sample(networks, user.inputs, user.read_options(), seed=0)


def test_mocks_have_the_instruments_pixels_noise_masks_and_faults(read):
    templates = make_templates(read)
    assert len(templates) == COUNT
    template = templates[0]
    mocks = draw_mocks(np.random.default_rng(0), template.population, 200)
    spectra, model = mocks.spectra, mocks.continuum * mocks.transmission
    assert np.array_equal(spectra.wave, WAVE) and np.abs((1 + spectra.z_qso) / (1 + template.z_qso) - 1).max() <= 0.02
    assert not spectra.ivar[:, (GAP[0] <= WAVE) & (GAP[1] >= WAVE)].any()
    assert np.median([one.median_snr for one in templates]) == pytest.approx(SNR, rel=0.2)

    assert np.median((spectra.flux / model)[:, WAVE == DIP]) == pytest.approx(1 - DIP_DEPTH, abs=0.06)
    assert np.abs(template.pattern[(np.abs(WAVE - DIP) > 8) & (np.abs(WAVE - SKY) > 8)]).max() < 0.05  # no absorber
    deviate = (spectra.flux - model) * np.sqrt(spectra.ivar)
    quiet = deviate[:, (WAVE > 5750) & (WAVE < 6050)]
    assert (quiet[:, 1:] * quiet[:, :-1]).mean() / quiet.var() == pytest.approx(2 / 3, abs=0.1)
    assert deviate[:, WAVE == SKY].std() > 2 * quiet.std()


def test_repeats_of_one_quasar_do_not_make_its_absorbers_a_fault(read):
    assert not make_templates([read[0]] * COUNT)[0].pattern.any()


def test_the_sample_is_bounded_and_repeats(networks, user, monkeypatch):
    monkeypatch.setattr(sample, "MAX_PIXELS", 3 * WAVE.size)
    one, again, other = (sample.read_sample(networks, user.inputs, user.read_options(), seed) for seed in (1, 1, 2))
    assert len(one) == 3 and sample.sample_hash(one) == sample.sample_hash(again) != sample.sample_hash(other)


def test_the_chain_is_adapted_in_order_and_resumes(user, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKS", 1)
    monkeypatch.setattr(session, "is_better", lambda scores: True)  # one step is too few to decide it
    monkeypatch.setitem(session.STAGES, "metals", {"screen": 1, "judge": 3})
    monkeypatch.setattr(sample, "MAX_SPECTRA", 4)
    trained = []

    def interrupt_once(recipe, *arguments):
        trained.append(recipe.network)
        if trained == ["screen", "judge"]:
            raise KeyboardInterrupt
        return loop.train(replace(recipe, batch_size=64), *arguments)

    monkeypatch.setattr(session, "train", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        session.adapt(session.Settings(**vars(user), directory=tmp_path, minutes=0.004))
    assert [path.name for path in tmp_path.iterdir()] == ["adapting"]
    assert "--minutes was 0.004" in like(user, "-o", tmp_path, "--minutes", 1, status=2)
    assert "Kept screen, judge" in like(user, "-o", tmp_path, "--minutes", 0.004)
    assert trained == ["screen", "judge", "judge"] and not (tmp_path / "adapting").exists()

    screen, judge = (json.loads((tmp_path / f"{name}-lean.json").read_text()) for name in ("screen", "judge"))
    assert judge["trained_behind"]["screen"] == screen["sha256"] == load_network(tmp_path, "screen").card["sha256"]
    assert judge["recipe"]["started_from"] == load_network(None, "judge").card["recipe"]
    assert judge["recipe"]["minutes"] == pytest.approx(0.003)
    assert (judge["like"]["spectra"], judge["like"]["resolving power"]) == (4, "1,800 to 1,800")
    before, after = (judge["like"]["held_out"][when]["f1"] for when in ("before", "after"))
    assert before > 0.6 and after == pytest.approx(before, abs=0.05)
    assert "--overwrite" in like(user, "-o", tmp_path, status=2)


def test_a_network_that_got_worse_is_not_handed_over(user, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKS", 1)
    monkeypatch.setattr(sample, "MAX_SPECTRA", 2)
    monkeypatch.setattr(loop, "FIRST_RATE", 1.0)
    assert "Rejected screen" in like(user, "screen", "-o", tmp_path, "--minutes", 0.004, "--learning-rate", 50)
    assert [path.name for path in tmp_path.iterdir()] == ["rejected"]
    scores = load_network(tmp_path / "rejected", "screen").card["like"]["held_out"]
    assert scores["after"]["f1"] < scores["before"]["f1"]


def test_bad_requests_name_their_cause(user, tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "MAX_SPECTRA", 2)
    output = "-o", tmp_path / "models"
    assert "searched only for metals" in like(user, "forest", *output, status=2)
    assert "came normalised" in like(user, "continuum", "--normalised", *output, status=2)
    assert "cannot go with" in like(user, "--set", "width", 8, *output, status=2)
    assert "give --redshifts or --z" in command(
        "train", "--like", *user.inputs, "--resolution", 1800, *output, status=2
    )
    assert "give a NETWORK" in command("train", *output, status=2)
    assert "need --like" in command("train", "lines", "--z", 2, *output, status=2)
    assert not (tmp_path / "models").exists()
