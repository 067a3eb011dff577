"""From the rows of a published table to its systems, each on a spectrum that was read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from qsoscan.errors import SetupError
from qsoscan.physics.atomic import C_KMS
from qsoscan.readers.lists.listed_spectra import UNSAID, ListedSpectra
from qsoscan.readers.lists.published import Published, read_published
from qsoscan.readers.source import InputFile
from qsoscan.run.feed import FileRecord, ReadOptions

# Rows this close are one system listed twice. No catalog parts closer ones, and some round redshifts this coarsely.
REPEAT_KMS = 150.0


@dataclass
class System:
    """One ion of one published system."""

    spectrum: int
    ion: str
    catalog: str
    z: float
    is_primary: bool = False
    log_n: float = np.nan  # also if it is a limit
    ew_rest: dict[str, float] = field(default_factory=dict)  # by transition, which is empty if the table names none
    component_z: list[float] = field(default_factory=list)

    def offset_kms(self, z: np.ndarray | float) -> np.ndarray:
        """How far each redshift is from the system's own, or from that of its nearest component."""
        return C_KMS * np.abs(np.subtract.outer(np.log1p(z), np.log1p([self.z, *self.component_z]))).min(axis=-1)


def read_labels(path: Path, files: Sequence[InputFile], options: ReadOptions) -> Published:
    """Read the table, and refuse it now if it cannot be scored."""
    table = read_published(path, by_quasar=False)
    if not table.by_file and not (table.quasar != "").any():
        raise SetupError(f"{path} needs a `file` column, or a `quasar` column with the names that --redshifts gives")
    if not (table.ion != "").any():
        raise SetupError(f"{path} lists no ion that qsoscan finds")
    if listed := table.by_file:
        listed.refuse_ambiguous(row for row, _ in listed.files.settle(one.name for one in files if not one.passed_over))
    elif not options.redshifts:
        raise SetupError(f"{path} names spectra by `quasar`, so give --redshifts, with `file` and `quasar` columns")
    return table


def spectra_of_rows(
    by_file: ListedSpectra | None, quasar: np.ndarray, records: Iterable[FileRecord], options: ReadOptions
) -> list[tuple[int, int]]:
    """Each row of a table that names a quasar among the inputs, by file or as `quasar`, with its spectrum's key."""
    pairs, first = [], 0
    for record in records:
        paths = [record.path, *(arm.name for arm in record.joined)]
        picks = _picks(by_file, paths, record) if by_file else {}
        if options.redshifts and record.spectra.size == 1:
            names = {options.redshifts.quasar_of(path).decode() for path in paths} - {""}
            picks |= dict.fromkeys(np.flatnonzero(np.isin(quasar, list(names))).tolist() if names else (), 0)
        pairs += [(row, first + pick) for row, pick in picks.items() if record.spectra["status"][pick] != b"not_quasar"]
        first += record.spectra.size
    return pairs


def gather_systems(table: Published, pairs: Iterable[tuple[int, int]]) -> list[System]:
    """The systems that the paired rows make. Doubted rows, upper limits and unknown ions are left out."""
    is_scored = ~table.is_doubted & (table.ion != "") & np.isfinite(table.z) & ~table.is_upper_limit
    whole, components = [], defaultdict(list)
    for row, spectrum in ((row, spectrum) for row, spectrum in pairs if is_scored[row]):
        system = System(spectrum, str(table.ion[row]), str(table.catalog[row]), table.z[row], table.is_primary[row])
        if name := table.component[row]:  # 3a and 3b are components of one system
            components[spectrum, system.ion, system.catalog, re.sub(r"(?<=\d)[a-z]+$", "", name)].append(system)
            continue
        system.log_n = np.nan if table.is_lower_limit[row] else table.log_n[row]
        system.ew_rest = {str(table.transition[row]): table.ew_rest[row]} if table.ew_rest[row] > 0 else {}
        whole.append(system)
    systems = merge_repeats(whole)
    by_owner = defaultdict(list)
    for system in systems:
        by_owner[system.spectrum, system.ion, system.catalog].append(system)
    for key, parts in components.items():
        z = [part.z for part in parts]
        middle = (min(z) + max(z)) / 2
        if owners := by_owner[key[:3]]:
            min(owners, key=lambda one: abs(one.z - middle)).component_z += z
        else:
            systems.append(replace(parts[0], z=middle, component_z=z))
    return systems


def merge_repeats(systems: Iterable[System]) -> list[System]:
    """One for each system of each catalog, with the first value that any of its repeats gives."""
    merged: dict[tuple[int, str, str], list[System]] = defaultdict(list)
    for system in systems:
        others = merged[system.spectrum, system.ion, system.catalog]
        same = next((one for one in others if C_KMS * abs(one.z - system.z) < REPEAT_KMS * (1 + one.z)), None)
        if same is None:
            others.append(replace(system))
            continue
        same.is_primary |= system.is_primary
        same.log_n = system.log_n if np.isnan(same.log_n) else same.log_n
        same.ew_rest, same.component_z = system.ew_rest | same.ew_rest, same.component_z + system.component_z
    return [system for own in merged.values() for system in own]


def _picks(listed: ListedSpectra, paths: list[bytes], record: FileRecord) -> dict[int, int]:
    picks = listed.within(paths, record.spectra["id"])
    listed.refuse_ambiguous(row for row, pick in picks.items() if pick == UNSAID)
    return picks
