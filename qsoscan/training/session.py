"""From a request to train a network to a running loop."""

import os
from pathlib import Path

from qsoscan.errors import SetupError
from qsoscan.networks import runtime
from qsoscan.networks.layout import LAYOUTS
from qsoscan.networks.store import file_stem, load_network
from qsoscan.training import continuum, lines, paper, systems
from qsoscan.training.loop import train
from qsoscan.training.recipe import Recipe


def start_session(network: str, architecture: str, directory: Path) -> Recipe:
    """Bind the process and return the recipe. A network learns from its forerunners in `directory`, if there."""
    if (network, architecture) not in LAYOUTS:
        raise SetupError(f"the {network} network has no `{architecture}` architecture")
    directory.mkdir(parents=True, exist_ok=True)
    runtime.place(precision="float32", threads=len(os.sched_getaffinity(0)))
    if architecture == "paper":
        return paper.lines_recipe() if network == "lines" else paper.continuum_recipe()
    if network == "continuum":
        return continuum.recipe()
    return lines.recipe(directory) if network == "lines" else systems.recipe(network, directory)


def train_network(
    network: str,
    architecture: str,
    directory: Path,
    minutes: float,
    seed: int,
    patience: int,
    start_from: Path | None,
    overwrite: bool,
) -> float:
    stem = directory / file_stem(network, architecture)
    if stem.with_suffix(".json").exists() and not (overwrite or stem.with_suffix(".checkpoint").exists()):
        raise SetupError(f"{directory} already holds a trained {stem.name}; give --overwrite to replace it")
    recipe = start_session(network, architecture, directory)
    start = load_network(start_from, network, architecture) if start_from else None
    return train(recipe, directory, minutes, seed, patience, start)
