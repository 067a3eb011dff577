"""What the training loop needs to know about a network."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from keras import ops

from qsoscan.training.supply import ExampleMaker


@dataclass(frozen=True)
class Recipe:
    network: str
    architecture: str
    mocks: str  # in words, for the card
    make_examples: ExampleMaker  # from one fresh batch of mocks
    loss: Callable[[Any, Any], Any]  # of targets and outputs
    optimizer: str
    learning_rate: float
    batch_size: int
    uses_per_example: float  # mocks cost more than a step of the small networks
    pool_size: int
    validation_batches: int  # of mocks
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    workers: int = 0  # processes that make the examples; with none, the training process does


def cross_entropy(label: Any, logit: Any) -> Any:
    return ops.softplus(logit) - label * logit
