"""Whether today's code still means by a network what the code that trained it did.

A card records three things, each of which a different kind of change upsets:

    inputs     the reference spectrum as the network is given it: an input's scaling, or the order of the channels
    outputs    what the network makes of those: its layers
    results    what the decoding makes of fixed stand-ins for the outputs: an output's scaling or meaning

The stand-ins let the decoding be checked closely, and before TensorFlow is loaded. Arrays are recorded as digests.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qsoscan.networks.contract import Contract
from qsoscan.networks.reference import reference_noise

Record = dict[str, Any]  # a card's "reference"
Network = Callable[[np.ndarray], Any]

PROJECTIONS = 3  # so that a change is very unlikely to slip past all of them
MAX_CHANNELS = 1024  # a longer last axis runs along the spectrum
# The tolerances are shares of the size of a channel's digest.
CODING_TOLERANCE = 1e-3  # for inputs and results, which differ between machines by float32 rounding
OUTPUT_TOLERANCE = 0.03  # GPUs multiply with 11 bits, in mixed precision and by default in float32 too
BFLOAT16_OUTPUT_TOLERANCE = 0.2  # mixed precision on a CPU keeps only 8 bits
# A smaller channel is held to the tolerance of one of this size, as its rounding errors do not shrink with it.
MIN_CODING_SIZE = 0.01
MIN_OUTPUT_SIZE = 1.0
MAX_CHANNELS_NAMED = 8


class Mismatch(ValueError):
    """Today's code does not reproduce a card's record."""


def make_record(contract: Contract, network: Network) -> Record:
    inputs = contract.reference_inputs()
    outputs = np.asarray(network(inputs))
    results = _decode_stand_ins(contract, outputs.shape)
    return {
        "inputs": _record(inputs),
        "outputs": _record(outputs),
        "results": {name: _record(values) for name, values in results.items()},
    }


def extend_record(contract: Contract, record: Record) -> None:
    """Add today's `added_inputs` to the record of a network that gives them no weight. The rest are still checked."""
    added = _record(contract.reference_inputs()[..., -contract.added_inputs :])
    record["inputs"]["shape"][-1] += contract.added_inputs
    record["inputs"]["digest"] += added["digest"]


def check_coding(contract: Contract, record: Record) -> None:
    """Raise Mismatch if the encoding of the inputs, or the decoding of the outputs, has changed."""
    if change := _change(contract.reference_inputs(), record["inputs"], CODING_TOLERANCE, MIN_CODING_SIZE):
        raise Mismatch(f"its inputs are now scaled or ordered otherwise than in training ({change})")
    results = _decode_stand_ins(contract, record["outputs"]["shape"])
    for name, recorded in record["results"].items():  # the decoding may give more than it did
        change = (
            _change(results[name], recorded, CODING_TOLERANCE, MIN_CODING_SIZE) if name in results else "it is gone"
        )
        if change:
            raise Mismatch(f"its outputs are now decoded otherwise than in training ({name}: {change})")


def check_layers(contract: Contract, record: Record, network: Network, precision_policy: str) -> None:
    """Raise Mismatch if the network, as built today from the stored weights, computes something else."""
    tolerance = BFLOAT16_OUTPUT_TOLERANCE if precision_policy == "mixed_bfloat16" else OUTPUT_TOLERANCE
    outputs = np.asarray(network(contract.reference_inputs()))
    if change := _change(outputs, record["outputs"], tolerance, MIN_OUTPUT_SIZE):
        raise Mismatch(f"its layers are now laid out otherwise than in training (outputs: {change})")


def digest(values: np.ndarray) -> np.ndarray:
    """(channels, 1 + PROJECTIONS): each channel's root mean square, and its projections on fixed noise.

    The projections are scaled so that a change to the values, of any pattern, moves them by about its root mean square.
    """
    has_channels = values.ndim > 1 and values.shape[-1] <= MAX_CHANNELS
    channels = values.reshape(-1, values.shape[-1] if has_channels else 1).T.astype(np.float64)
    length = channels.shape[1]
    noise = reference_noise(length * PROJECTIONS).reshape(length, PROJECTIONS)
    return np.column_stack([np.linalg.norm(channels, axis=1), channels @ noise]) / math.sqrt(length)


def _record(values: np.ndarray) -> Record:
    rounded = [[float(f"{number:.6g}") for number in channel] for channel in digest(values)]
    return {"shape": list(values.shape), "digest": rounded}


def _decode_stand_ins(contract: Contract, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    results = contract.reference_results(reference_noise(math.prod(shape)).astype(np.float32).reshape(shape))
    return {name: np.nan_to_num(values) for name, values in results.items()}


def _change(values: np.ndarray, recorded: Record, tolerance: float, min_size: float) -> str | None:
    """In words, how `values` differ from those recorded."""
    if list(values.shape) != recorded["shape"]:
        return f"the shape was {tuple(recorded['shape'])}, and is now {values.shape}"
    now, then = digest(values), np.array(recorded["digest"])
    difference = np.linalg.norm(now - then, axis=1) / np.maximum(np.linalg.norm(then, axis=1), min_size)
    changed = np.flatnonzero(~(difference <= tolerance))  # a NaN is a change
    if not changed.size:
        return None
    worst = difference.argmax()
    sizes = f"root mean square was {then[worst, 0]:.4g}, and is now {now[worst, 0]:.4g}"
    if len(then) == 1:
        return f"it differs by {difference[worst]:.1%}; its {sizes}"
    named = ", ".join(map(str, changed[:MAX_CHANNELS_NAMED])) + ", ..." * (changed.size > MAX_CHANNELS_NAMED)
    return f"channels that differ: {named}; channel {worst} does most, by {difference[worst]:.1%}, and its {sizes}"
