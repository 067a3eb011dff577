"""Dividing files into units of work, and units among ranks."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from qsoscan.readers.inputs import InputFile

MAX_UNIT_BYTES = 128_000_000
UNITS_PER_RANK = 4  # enough to even out the load when there is little of it
OPENING_COST_BYTES = 100_000  # what a file costs besides its size


class Unit(NamedTuple):
    """Consecutive files, so that shards in order of `number` are rows in order of file."""

    number: int
    files: list[InputFile]

    @property
    def cost_bytes(self) -> int:
        return sum(map(_cost_bytes, self.files))


def _cost_bytes(file: InputFile) -> int:
    return file.size_bytes + OPENING_COST_BYTES


def plan_units(files: Sequence[InputFile], ranks: int) -> list[Unit]:
    limit_bytes = min(MAX_UNIT_BYTES, sum(map(_cost_bytes, files)) / (UNITS_PER_RANK * ranks))
    units: list[Unit] = []
    filled_bytes = 0
    for file in files:
        if not units or filled_bytes + _cost_bytes(file) > limit_bytes:
            units.append(Unit(len(units), []))
            filled_bytes = 0
        units[-1].files.append(file)
        filled_bytes += _cost_bytes(file)
    return units


def share_units(units: Sequence[Unit], ranks: int) -> list[list[Unit]]:
    """Largest first, each to the rank with least so far."""
    shares: list[list[Unit]] = [[] for _ in range(ranks)]
    loads = [(0, rank) for rank in range(ranks)]
    for unit in sorted(units, key=lambda unit: -unit.cost_bytes):
        load_bytes, rank = loads[0]
        shares[rank].append(unit)
        heapq.heapreplace(loads, (load_bytes + unit.cost_bytes, rank))
    return shares
