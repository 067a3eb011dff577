import json
import shutil
from dataclasses import replace
from itertools import islice
from operator import methodcaller
from types import SimpleNamespace

import keras_tuner
import numpy as np
import pytest
from conftest import qsoscan
from keras import ops

from qsoscan.errors import JobFailure, SetupError
from qsoscan.networks.compiling import compile_inference
from qsoscan.networks.lines import LINE_INPUTS, LINE_REACH_CELLS, LINE_STRIDE_CELLS
from qsoscan.networks.prefetch import prefetch
from qsoscan.networks.registry import find_contract
from qsoscan.networks.screen import SCREEN_INPUTS
from qsoscan.networks.store import SHIPPED, load_network
from qsoscan.training import loop, paper, tune
from qsoscan.training.recipe import Recipe
from qsoscan.training.session import find_recipe
from qsoscan.training.supply import open_supply


def toy_recipe():
    """The screen, learning to copy its first input."""

    def draw_mocks(rng):
        return SimpleNamespace(spectra=rng.normal(size=(rng.integers(200, 300), SCREEN_INPUTS)).astype("f4"))

    def copy_first(rng, mocks):
        return mocks.spectra, mocks.spectra[:, :1]

    def loss(target, outputs):
        return ops.mean(ops.square(outputs[:, :1] - target))

    return Recipe("screen", "lean", "none", draw_mocks, copy_first, loss, "Adam", 3e-3, 64, 1, 1024, 1)


def test_the_loop_learns_resumes_and_writes_a_card(tmp_path, monkeypatch):
    save, saved = loop.Checkpoint.save, []

    def interrupt_once(self, model, progress):
        save(self, model, progress)
        saved.append(progress.checks)
        if len(saved) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop.Checkpoint, "save", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        loop.train(toy_recipe(), tmp_path, minutes=0.05, seed=1, patience=20)
    with pytest.raises(SetupError, match="other settings"):
        loop.train(toy_recipe(), tmp_path, minutes=0.05, seed=2, patience=20)
    with pytest.raises(SetupError, match="width was 64, and is now 32"):
        loop.train(replace(toy_recipe(), hyperparameters={"width": 32}), tmp_path, minutes=0.05, seed=1, patience=20)
    loss = loop.train(toy_recipe(), tmp_path, minutes=0.05, seed=1, patience=20)
    assert saved == list(range(1, 21)) and loss < 0.5
    assert sorted(path.name for path in tmp_path.iterdir()) == ["screen-lean.json", "screen-lean.npz"]
    card = load_network(tmp_path, "screen").card
    assert (card["scores"]["validation_loss"], card["recipe"]["seed"]) == (loss, 1)


def test_mocks_are_counted_whatever_the_size_of_their_batches():
    recipe, progress, sizes = toy_recipe(), loop.Progress(), []

    def draw(rng):
        examples, count = recipe.draw(rng)
        sizes.append(len(examples[0]))
        return examples, count

    with open_supply(draw, workers=0) as supply:
        list(islice(loop._training_batches(recipe, supply, (1,), progress), 20))
    assert len(set(sizes)) > 1 and progress.mock_spectra == sum(sizes)


def test_workers_supply_the_same_examples():
    make_examples, seeds = find_recipe(find_contract("lines"), None).draw, [(1, 1), (1, 2), (1, 3)]
    sums = {}
    for workers in (0, 2):
        with open_supply(make_examples, workers) as supply:
            sums[workers] = sorted(inputs.sum() for (inputs, _), _ in supply(seeds))
    assert len(set(sums[0])) == 3 and sums[2] == pytest.approx(sums[0], rel=1e-4)


def test_a_worker_that_fails_ends_the_run():
    supplied = []
    with pytest.raises(JobFailure, match="has ended"), open_supply(methodcaller("random"), workers=1) as supply:
        for examples in supply([(1,), (-1,)]):  # no generator takes a negative seed
            supplied.append(examples)
    assert supplied == [np.random.default_rng((1,)).random()]


@pytest.mark.parametrize("stem", sorted(card.stem for card in SHIPPED.glob("*.json")))
def test_tuning_can_try_the_shipped_settings(stem):
    kind = tuple(stem.split("-"))
    shipped = load_network(None, *kind).card
    space = keras_tuner.HyperParameters()
    tried = tune.choose_recipe(space, find_recipe(find_contract(*kind), None)).hyperparameters
    assert tried
    ranges = {one.name: one for one in space.space}
    for name in tried:
        value = shipped["hyperparameters"][name]
        # A list of settings is chosen one at a time, under names such as increment_1.
        choices = [one for key, one in ranges.items() if key == name or key.startswith(f"{name[:-1]}_")]
        values = value if isinstance(value, list) else [value]
        assert all(own in list(one.values) for own, one in zip(values, choices, strict=True)), name
    if "learning_rate" in ranges:
        rates = ranges["learning_rate"]
        assert rates.min_value <= shipped["recipe"]["learning_rate"] <= rates.max_value


def test_the_loop_stops_early_without_gain(tmp_path, monkeypatch):
    checks = []
    monkeypatch.setattr(loop.log, "info", lambda *message: checks.append(message))
    loop.train(replace(toy_recipe(), learning_rate=0.0), tmp_path, minutes=0.01, seed=1, patience=2)
    assert len(checks) == 3


@pytest.mark.parametrize("stem", ["continuum-lean", "lines-lean", "screen-lean", "judge-lean", "lines-paper"])
def test_shipped_weights_suit_todays_examples(stem):
    recipe = find_recipe(find_contract(*stem.split("-")), None)
    (inputs, targets), _ = recipe.draw(np.random.default_rng(3))
    trained = load_network(None, recipe.network, recipe.architecture).build()
    fresh = recipe.contract.build()
    assert float(recipe.loss(targets, trained(inputs))) < 0.5 * float(recipe.loss(targets, fresh(inputs)))


def test_the_papers_autoencoder_has_its_size_and_examples():
    recipe, model = paper.continuum_recipe(), find_contract("continuum", "paper").build()
    (flux, true), _ = recipe.draw(np.random.default_rng(3))
    assert round(model.count_params() / 1e6) == 17
    assert model(flux).shape == true.shape
    assert np.median((flux / true.clip(1e-9))[flux != 0]) == pytest.approx(1, abs=0.03)


def test_the_unet_sees_no_further_than_the_gap_between_spectra():
    infer = compile_inference(find_contract("lines").build())
    inputs = np.random.default_rng(0).normal(size=(1, 1, 256, LINE_INPUTS)).astype("f4")
    for cell in range(128, 128 + LINE_STRIDE_CELLS):
        changed = inputs.copy()
        changed[0, 0, cell] += 5
        affected = np.flatnonzero((infer(changed) != infer(inputs)).any(axis=-1))
        assert np.abs(affected - cell).max() <= LINE_REACH_CELLS


def test_prefetch_keeps_the_order_and_passes_on_failures():
    def items():
        yield from "abc"
        raise KeyError("planted")

    seen = []
    with pytest.raises(KeyError, match="planted"):
        for item in prefetch(items()):
            seen.append(item)
    assert seen == list("abc")


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"sha256": "0"}, "not those"), ({"layout": {}}, "another grid"), ({"format_version": 99}, "later release")],
)
def test_a_network_that_does_not_match_its_card_is_refused(tmp_path, change, cause):
    shutil.copy(SHIPPED / "lines-lean.npz", tmp_path)
    (tmp_path / "lines-lean.json").write_text(json.dumps(load_network(None, "lines").card | change))
    with pytest.raises(SetupError, match=cause):
        load_network(tmp_path, "lines")


def test_tune_then_train_from_the_best_trial(tmp_path):
    tuned = qsoscan("tune", "continuum", "-o", tmp_path, "--trials", 2, "--minutes", 0.005)
    assert tuned.returncode == 0, tuned.stderr
    _, header, *trials = (line.split() for line in tuned.stdout.splitlines())
    assert len(trials) == 2 and float(trials[0][1]) <= float(trials[1][1])
    command = ["train", "continuum", "-o", tmp_path, "--minutes", 0.005, "--start-from", trials[0][0], "--patience", 1]
    assert qsoscan(*command).returncode == 0
    card = load_network(tmp_path, "continuum").card
    assert card["hyperparameters"]["filters"] == int(trials[0][1 + header.index("filters")])
    assert "--overwrite" in qsoscan(*command).stderr
