"""What the training loop needs to know about a network."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from keras import ops

from qsoscan.mocks.sightlines import BATCH_SIZE
from qsoscan.training.supply import ExampleMaker, Examples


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
    mocks_per_draw: int = BATCH_SIZE
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    describe: Callable[[Any, Examples], dict[str, Any]] | None = None  # more for the card, from the validation set
    workers: int = 0  # processes that make the examples; with none, the training process does


def laplace_loss(error: Any, log_sigma: Any) -> Any:
    """Minus the log of a Laplace density that holds 68% within one sigma. Its tails forgive blunders."""
    log_sigma = ops.maximum(log_sigma, -5.5)
    return log_sigma + 1.148 * ops.abs(error) * ops.exp(-log_sigma)


def cross_entropy(label: Any, logit: Any) -> Any:
    return ops.softplus(logit) - label * logit
