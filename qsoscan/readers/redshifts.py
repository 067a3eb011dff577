"""The user's table of quasar redshifts."""

import hashlib
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from qsoscan.physics.atomic import C_KMS
from qsoscan.readers.keys import KEY_COLUMNS, KEYS, KEYS_IN_WORDS, file_key, has_key, is_given, read_keys
from qsoscan.readers.named_columns import NamedColumns, explaining
from qsoscan.readers.single import RESOLVING_POWER_RANGE
from qsoscan.readers.source import Hints, InputFile, Source
from qsoscan.records import locate

# In order of preference. DR12Q has only Z_VI.
Z_COLUMNS = ("z", "z_qso", "zqso", "redshift", "z_vi", "z_em", "zem")
HINT_COLUMNS = ("resolution", "air", "normalised", "normalized")
NEEDS = f"a redshift column (Z, Z_QSO, REDSHIFT or Z_VI), and {KEYS_IN_WORDS}"
MAX_DISAGREEMENT_KMS = 3000.0


class Lookup:
    """Redshifts by key. Of several rows with one key the first counts, unless they disagree."""

    def __init__(self, keys: np.ndarray, z: np.ndarray, **extras: np.ndarray) -> None:
        order = np.argsort(np.isnan(z), kind="stable")
        order = order[np.argsort(keys[order], kind="stable")]
        keys, z = keys[order], z[order]
        first = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        self.keys, self.z = keys[first], z[first]
        self.extras = {name: values[order[first]] for name, values in extras.items()}
        spread = np.fmax.reduceat(z, first) - np.fmin.reduceat(z, first)
        self.ambiguous = spread * C_KMS > MAX_DISAGREEMENT_KMS * (1 + self.z)

    def find(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row of each key, and whether it has one."""
        row, listed = locate(self.keys, keys)
        return row, listed & is_given(keys)


class RedshiftTable:
    def __init__(self, path: Path) -> None:
        with explaining(f"the redshift table {path}"):
            table = NamedColumns(path, (*Z_COLUMNS, *KEY_COLUMNS, *HINT_COLUMNS), _is_usable, NEEDS)
            z, hints = table.numbers(table.first_of(Z_COLUMNS) or "", "redshift"), _read_hints(table)
            self._lookups = {
                name: Lookup(keys, z, **(hints if name == "file" else {})) for name, keys in read_keys(table).items()
            }

    def classify(self, file: InputFile, source: Source) -> tuple[np.ndarray, np.ndarray]:
        """Redshift and status of each spectrum in a file; those that the table lacks are not quasars."""
        count = len(source.ids)
        z, status, is_left = np.full(count, np.nan), np.full(count, b"not_quasar", object), np.ones(count, bool)
        for name, keys in (source.keys | ({"file": np.array([file_key(file.name)])} if count == 1 else {})).items():
            if lookup := self._lookups.get(name):
                row, listed = lookup.find(keys)
                row, ambiguous = row[listed := listed & is_left], lookup.ambiguous[row[listed]]
                z[listed] = np.where(ambiguous, np.nan, lookup.z[row])
                status[listed] = np.where(ambiguous, b"ambiguous_redshift", b"ok")
                is_left &= ~listed
        return z, status

    def has_hints(self) -> bool:
        return "file" in self._lookups and bool(self._lookups["file"].extras)

    def hints_for(self, path: bytes, hints: Hints) -> Hints:
        """What the table says of a file takes the place of the command's options."""
        if not self.has_hints():
            return hints
        (row,), (listed,) = (lookup := self._lookups["file"]).find(np.array([file_key(path)]))
        said = {name: values[row].item() for name, values in lookup.extras.items() if listed and values[row] >= 0}
        answers: dict[str, Any] = {name: bool(value) for name, value in said.items() if name != "resolving_power"}
        return replace(hints, resolving_power=said.get("resolving_power", hints.resolving_power), **answers)

    def digest(self) -> str:
        """Of what it says, however it was saved."""
        digest = hashlib.sha256()
        for name, lookup in self._lookups.items():
            for values in (np.array(name), lookup.keys, lookup.z, lookup.ambiguous, *lookup.extras.values()):
                digest.update(values.tobytes())
        return digest.hexdigest()

    def describe_keys(self) -> str:
        keys = " and by ".join(", ".join(KEYS[name]).upper() for name in self._lookups)
        return f"It lists them by {keys}. DESI needs TARGETID; SDSS PLATE, MJD and FIBERID, or FILE; WEAVE CNAME"


def _is_usable(names: Collection[str]) -> bool:
    return any(name in names for name in Z_COLUMNS) and has_key(names)


def _read_hints(table: NamedColumns) -> dict[str, np.ndarray]:
    """By the names in Hints; NaN or -1 where a row says nothing."""
    if "file" not in table:
        return {}
    names = {"air": table.first_of(["air"]), "normalised": table.first_of(["normalised", "normalized"])}
    hints = {hint: table.answers(name) for hint, name in names.items() if name}
    if "resolution" in table:
        power = table.numbers("resolution")
        if (odd := (power > 0) & ((power < RESOLVING_POWER_RANGE[0]) | (power > RESOLVING_POWER_RANGE[1]))).any():
            raise ValueError(f"the resolution {power[odd][0]:g} is not a resolving power, such as 45000")
        hints["resolving_power"] = np.where(power > 0, power, np.nan)
    return hints
