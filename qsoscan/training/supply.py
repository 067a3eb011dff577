"""Examples from fresh mocks: made in this process or, to keep a GPU fed, on the other cores."""

import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice
from multiprocessing.connection import Connection

import numpy as np

from qsoscan.errors import JobFailure
from qsoscan.networks.devices import place
from qsoscan.parallel.processes import each_ready, process_pool

# Inputs and targets, with one example along the first axis.
Examples = tuple[np.ndarray, np.ndarray]
Drawn = tuple[Examples, int]  # and the number of mock spectra that they were made from
ExampleMaker = Callable[[np.random.Generator], Drawn]
Seed = tuple[int, ...]
Supply = Callable[[Iterable[Seed]], Iterator[Drawn]]  # one batch of mocks for each seed, in any order


@contextmanager
def open_supply(make_examples: ExampleMaker, workers: int) -> Iterator[Supply]:
    if not workers:
        yield lambda seeds: (make_examples(np.random.default_rng(seed)) for seed in seeds)
        return
    cores = cycle(sorted(os.sched_getaffinity(0), reverse=True))
    try:
        with process_pool(_serve, islice(cores, workers)) as processes:
            for connection in processes:
                connection.send_bytes(pickle.dumps(make_examples))
            yield partial(_collect, list(processes))
    except (EOFError, ConnectionError):
        raise JobFailure("a process that makes mocks has ended") from None


def _collect(connections: list[Connection], seeds: Iterable[Seed]) -> Iterator[Drawn]:
    seeds, busy = iter(seeds), []
    for connection, seed in zip(connections, seeds, strict=False):
        connection.send(seed)
        busy.append(connection)
    for connection in each_ready(busy):
        examples = connection.recv()
        if following := next(seeds, None):
            connection.send(following)
        else:
            busy.remove(connection)
        yield examples


def _serve(connection: Connection, core: int) -> None:
    os.sched_setaffinity(0, {core})
    pickled = connection.recv_bytes()
    place("cpu", "float32")  # before unpickling, which may load the backend
    make_examples = pickle.loads(pickled)
    while True:
        connection.send(make_examples(np.random.default_rng(connection.recv())))
