"""What the training loop needs to know about a network."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from keras import ops

from qsoscan.networks.contract import Contract
from qsoscan.networks.registry import find_contract
from qsoscan.training.supply import Drawn, Examples

LAPLACE_SCALES_PER_SIGMA = 1.148  # -ln(1 - 0.683): that many scale lengths hold 68% of a Laplace density
MIN_LOG_SIGMA = -5.5  # the loss would otherwise fall without limit on examples that are fitted exactly


@dataclass(frozen=True)
class Recipe:
    """Training draws random batches from a pool of examples, in which those of fresh mocks replace the oldest."""

    network: str
    architecture: str
    mocks: str  # in words, for the card
    draw_mocks: Callable[..., Any]  # from a generator: one fresh batch of mocks, which has `spectra`
    examples_of: Callable[[np.random.Generator, Any], Examples]  # from that batch
    loss: Callable[[Any, Any], Any]  # of targets and outputs
    optimizer: str  # "Muon" or "Adam"
    learning_rate: float  # at its peak
    batch_size: int
    uses_per_example: float  # mocks cost more than a step of the small networks
    pool_size: int  # in examples
    validation_batches: int  # of mocks
    sizes_to_tune: dict[str, list[int]] = field(default_factory=dict)  # what `tune` tries for each hyperparameter
    describe: Callable[[Any, Examples], dict[str, Any]] | None = None  # more for the card, from the validation set
    # The session sets the rest.
    hyperparameters: dict[str, Any] = field(default_factory=dict)  # those that differ from the contract's defaults
    trained_behind: dict[str, str] = field(default_factory=dict)  # hashes of the networks that make the examples
    workers: int = 0  # processes that make the examples; with none, the training process does

    @property
    def contract(self) -> Contract:
        return find_contract(self.network, self.architecture)

    def draw(self, rng: np.random.Generator) -> Drawn:
        mocks = self.draw_mocks(rng)
        return self.examples_of(rng, mocks), len(mocks.spectra)


def laplace_loss(error: Any, log_sigma: Any) -> Any:
    """Minus the log of a Laplace density that holds 68% within one sigma. Its tails forgive blunders."""
    log_sigma = ops.maximum(log_sigma, MIN_LOG_SIGMA)
    return log_sigma + LAPLACE_SCALES_PER_SIGMA * ops.abs(error) * ops.exp(-log_sigma)


def cross_entropy(label: Any, logit: Any) -> Any:
    """Minus the log of the probability that `logit` gives to a label of 0 or 1."""
    return ops.softplus(logit) - label * logit
