"""From a request to train a network to a running loop."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from qsoscan.errors import SetupError
from qsoscan.networks.contract import Contract
from qsoscan.networks.devices import place
from qsoscan.networks.registry import find_contract
from qsoscan.networks.store import StoredNetwork, file_stem, load_network
from qsoscan.parallel.local import available_cores
from qsoscan.search.inference import Networks, load_networks
from qsoscan.training import paper
from qsoscan.training.loop import train
from qsoscan.training.recipe import Recipe

# A GPU needs larger batches of these small networks to be busy, and so uses each mock more often.
GPU_BATCH_FACTOR = 6
GPU_REUSE_FACTOR = 3
PATIENCE = 8  # checks with no gain that end a run, unless the user says otherwise


def start_session(network: str, architecture: str, directory: Path, mocks: Path | None = None) -> Recipe:
    """Bind the process to its device, and return the recipe that suits it."""
    if mocks and network != "forest":
        raise SetupError("only the forest network learns from --mocks")
    contract = find_contract(network, architecture)
    directory.mkdir(parents=True, exist_ok=True)
    device = bind_device()
    return suit_to_device(find_recipe(contract, directory, mocks), device)


def bind_device() -> str:
    return place(precision="float32", threads=available_cores()).device


def suit_to_device(recipe: Recipe, device: str) -> Recipe:
    if device == "cpu":
        return recipe
    return replace(
        recipe, workers=available_cores() - 1, batch_size=GPU_BATCH_FACTOR * recipe.batch_size,
        uses_per_example=GPU_REUSE_FACTOR * recipe.uses_per_example,
    )  # fmt: skip


def find_recipe(contract: Contract, directory: Path | None, mocks: Path | None = None) -> Recipe:
    """A lean network is trained behind the networks in `directory`, or else the shipped ones."""
    if contract.architecture == "paper":
        return paper.RECIPES[contract.name]()
    return recipe_behind(contract, load_networks(directory, contract.trained_behind), mocks)


def recipe_behind(contract: Contract, stored: Mapping[str, StoredNetwork], mocks: Path | None = None) -> Recipe:
    """It comes from `recipe(networks)` in the module of this package that bears the network's name."""
    networks = Networks({name: stored[name] for name in contract.trained_behind})
    module = import_module(f"qsoscan.training.{contract.name}")
    recipe = module.recipe(networks, mocks) if mocks else module.recipe(networks)
    return replace(recipe, trained_behind={name: one.card["sha256"] for name, one in networks.stored.items()})


def train_network(
    network: str,
    architecture: str,
    directory: Path,
    minutes: float,
    seed: int,
    patience: int | None,
    start_from: Path | None,
    learning_rate: float | None,
    mocks: Path | None,
    hyperparameters: Sequence[tuple[str, int]],
    overwrite: bool,
) -> float:
    """`qsoscan train`. Returns the best validation loss."""
    if start_from and hyperparameters:
        raise SetupError("--set shapes a new network, so it cannot go with --start-from")
    stem = directory / file_stem(network, architecture)
    if stem.with_suffix(".json").exists() and not (overwrite or stem.with_suffix(".checkpoint").exists()):
        raise SetupError(f"{directory} already holds a trained {stem.name}; give --overwrite to replace it")
    recipe = start_session(network, architecture, directory, mocks)
    sizes = {name: size for name, size in recipe.contract.default_hyperparameters.items() if type(size) is int}
    if unknown := dict(hyperparameters).keys() - sizes.keys():
        raise SetupError(f"{stem.name} has no size {min(unknown)!r}; it has {', '.join(sizes) or 'none'}")
    recipe = replace(recipe, hyperparameters=dict(hyperparameters), learning_rate=learning_rate or recipe.learning_rate)
    start = load_network(start_from, network, architecture) if start_from else None
    return train(recipe, directory, minutes, seed, patience or PATIENCE, start)
