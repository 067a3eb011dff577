"""What a network promises: its inputs, its outputs, and what it makes of a reference spectrum."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Contract:
    """Weights are valid only for the contract under which they were trained.

    name: that of its module here, of its recipe's module in training/, and what users give to `train`.
    grid, inputs, outputs: in words, as the network's card records them.
    build: makes the Keras model. Its keyword arguments are the hyperparameters.
    reference_inputs: gives a float32 batch for the model, made from reference.py by the encoding that the search uses.
    reference_results: gives, by name, what the search's decoding makes of any outputs for that batch. Like the inputs,
        the results must be the same on every machine, so no threshold or choice of a peak may enter them.
    trained_behind: the networks from whose outputs its inputs are made.
    batch_multiple: batches are padded to a multiple of this size, because each new shape is slow the first time.
    added_inputs: so many of the last inputs, one channel each, are newer than some stored networks. Those give them
        no weight.
    takes_one_sequence: its input is one (cells, channels) array of any length, and not a batch of examples.
    """

    name: str
    grid: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    build: Callable[..., Any]
    reference_inputs: Callable[[], np.ndarray]
    reference_results: Callable[[np.ndarray], dict[str, np.ndarray]]
    trained_behind: tuple[str, ...] = ()
    architecture: str = "lean"
    batch_multiple: int = 1
    added_inputs: int = 0
    takes_one_sequence: bool = False

    @property
    def layout(self) -> dict[str, Any]:
        return {"grid": self.grid, "inputs": list(self.inputs), "outputs": list(self.outputs)}

    @property
    def default_hyperparameters(self) -> dict[str, Any]:
        return {name: one.default for name, one in inspect.signature(self.build).parameters.items()}
