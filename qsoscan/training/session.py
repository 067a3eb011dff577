"""From a request to train a network to a running loop."""

import os
from pathlib import Path
from typing import Any

from qsoscan.errors import SetupError
from qsoscan.networks import runtime
from qsoscan.networks.layout import LAYOUTS
from qsoscan.networks.store import file_stem, load_network
from qsoscan.training.recipe import Recipe


def make_recipe(network: str, architecture: str, directory: Path, **options: Any) -> Recipe:
    """Networks that follow others in the pipeline learn from those in `directory`, or the shipped ones."""
    if (network, architecture) not in LAYOUTS:
        raise SetupError(f"the {network} network has no `{architecture}` architecture")
    if architecture == "paper":
        from qsoscan.training import paper

        return getattr(paper, f"{network}_recipe")(**options)
    from qsoscan.training import lean

    return getattr(lean, f"{network}_recipe")(directory, **options)


def prepare_process(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    runtime.place(precision="float32", threads=len(os.sched_getaffinity(0)))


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
    prepare_process(directory)
    from qsoscan.training.loop import train

    start = load_network(start_from, network, architecture) if start_from else None
    return train(make_recipe(network, architecture, directory), directory, minutes, seed, patience, start)
