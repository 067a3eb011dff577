"""The speed of networks alone, with their inputs already on the device."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from qsoscan.networks import runtime
from qsoscan.networks.layout import PAPER_REST_WAVE
from qsoscan.networks.store import build_model
from qsoscan.pipeline.networks import Networks

PAPER_BATCH_SIZES = {"lines": (1, 2, 4, 8, 32), "continuum": (32, 128, 512)}
GPU_BATCH_SIZES = {"lines": (128, 512), "continuum": (512, 4096)}
MAX_GPU_CHUNKS = 16
TRIAL_SECONDS = 0.3
Step = Callable[[], int]  # does some work, and returns the number of spectra in it


def rate(step: Step, min_seconds: float) -> float:
    started, done = time.perf_counter(), 0
    while not done or time.perf_counter() - started < min_seconds:
        done += step()
    return done / (time.perf_counter() - started)


def serial_rate(steps: Iterable[Step]) -> float:
    """Spectra per second through all of `steps`, one after another."""
    return 1 / sum(1 / rate(step, 3 * TRIAL_SECONDS) for step in steps)


def fastest_paper_steps(on_gpu: bool) -> dict[str, tuple[str, Step]]:
    """Each of the paper's networks at its best batch size and compiler. Speed does not depend on the weights."""
    fastest = {}
    for network, sizes in (GPU_BATCH_SIZES if on_gpu else PAPER_BATCH_SIZES).items():
        model, steps = build_model(network, "paper", {}), {}
        for xla in runtime.xla_choices():
            graph = runtime.compile_graph(model, xla)
            for size in sizes:
                shape = (size, PAPER_REST_WAVE.size, *model.input_shape[2:])
                flux = np.random.default_rng(0).standard_normal(shape, np.float32)
                steps[f"batch {size}{', XLA' * xla}"] = _step(graph, flux, size)
        fastest[network] = max(steps.items(), key=lambda item: rate(item[1], TRIAL_SECONDS))
    return fastest


def lean_steps(networks: Networks, search: Step) -> list[Step]:
    """Each lean network on what `search` gives it, joined into one batch."""
    inputs: dict[str, list[np.ndarray]] = defaultdict(list)

    def record(name: str, batch: np.ndarray) -> np.ndarray:
        if len(inputs[name]) < MAX_GPU_CHUNKS:
            inputs[name].append(batch)
        return infer(name)(batch)

    infer, networks.infer = networks.infer, lambda name: partial(record, name)
    searched = search()
    networks.infer = infer
    count = min(sum(map(len, inputs["continuum"])), searched)
    return [
        _step(
            runtime.compile_graph(stored.build()), np.concatenate(inputs[name], axis=2 if name == "lines" else 0), count
        )
        for name, stored in networks.stored.items()
        if name in inputs and name != "forest"
    ]


def _step(graph: Callable[[Any], Any], inputs: np.ndarray, count: int) -> Step:
    call = runtime.stage_on_device(graph, inputs)
    call()  # compiles

    def step() -> int:
        call()
        return count

    return step
