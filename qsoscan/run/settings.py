"""What a run is asked to do, and what its catalog records of that."""

import json
import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from qsoscan import __version__
from qsoscan.catalog.schema import DETAILS
from qsoscan.errors import SetupError
from qsoscan.networks.store import StoredNetwork
from qsoscan.readers.lists.redshifts import RedshiftTable
from qsoscan.readers.source import InputFile, ReaderDefaults
from qsoscan.run.feed import ReadOptions
from qsoscan.run.identity import HASH_DIGITS, Identity
from qsoscan.search.config import SearchConfig

RECORDED_PACKAGES = ("tensorflow", "keras", "numpy", "numba", "scipy", "fitsio", "h5py")


@dataclass(frozen=True)
class Reading:
    """The inputs of a command, and what the user says of them."""

    inputs: tuple[str, ...] = ()
    redshifts: Path | None = None
    z: float | None = None
    resolution: float | None = None
    columns: tuple[str, ...] = ()
    normalised: bool = False
    air: bool | None = None

    def read_options(self) -> ReadOptions:
        table = RedshiftTable(self.redshifts) if self.redshifts else None
        return ReadOptions(
            table, self.z, ReaderDefaults(self.resolution, self.columns, self.normalised or None, self.air)
        )


@dataclass(frozen=True, kw_only=True)
class Settings(Reading):
    """The options of `qsoscan run`."""

    output: Path
    min_probability: float | None = None
    refine: bool = True
    jobs: int | None = None
    device: str = "auto"
    precision: str = "auto"
    models: Path | None = None
    overwrite: bool = False


def with_min_probability(config: SearchConfig, min_probability: float | None) -> SearchConfig:
    """The thresholds with which metal systems are listed down to this probability, if one is given."""
    if min_probability is None:
        return config
    if not 0 < min_probability < 1:
        raise SetupError(f"the least probability must be over 0 and under 1, not {min_probability}")
    return replace(config, metals=replace(config.metals, min_probability=float(min_probability)))


def options_identity(settings: Settings, options: ReadOptions) -> Identity:
    """The part of a run's identity that comes from the command's options."""
    return {
        "redshifts_hash": options.redshifts.digest()[:HASH_DIGITS] if options.redshifts else None,
        **{name: getattr(settings, name) for name in ("z", "resolution", "normalised", "precision")},
        "medium": {True: "air", False: "vacuum", None: None}[settings.air],
        "columns": list(settings.columns),
        "no_refine": not settings.refine,
    }


def make_stamps(listing: np.ndarray, options: ReadOptions) -> np.ndarray:
    """Rows of `stamps`: how to tell that each file has changed, and how to read it again."""
    table, defaults = options.redshifts, [options.defaults]
    if table and table.has_defaults():
        defaults = [table.defaults_for(name, options.defaults) for name in listing["file"].tolist()]
    said = {
        name: [missing if (value := getattr(one, name)) is None else value for one in defaults]
        for name, missing in (("resolving_power", np.nan), ("air", -1), ("normalised", -1))
    }
    return DETAILS["stamps"].rows(listing.size, size=listing["size"], mtime_ns=listing["mtime_ns"], **said)


def list_companions(files: Sequence[InputFile]) -> np.ndarray:
    """Rows of `companions`."""
    rows = []
    for row, file in enumerate(files):
        if file.companions or file.arms:
            rows += [(row, file._replace(path=path).name, False) for path in file.companions]
            rows += [(row, arm.name, True) for arm in file.arms if arm.path != file.path]
    return DETAILS["companions"].with_fixed_text(np.array(rows, DETAILS["companions"].dtype))


def stamped_defaults(stamp: np.void, columns: tuple[str, ...]) -> ReaderDefaults:
    normalised, air = (None if stamp[name] < 0 else bool(stamp[name]) for name in ("normalised", "air"))
    return ReaderDefaults(
        float(stamp["resolving_power"]) if stamp["resolving_power"] > 0 else None, columns, normalised, air
    )


def command_line() -> str:
    return shlex.join(["qsoscan", *sys.argv[1:]]).encode(errors="backslashreplace").decode()


def provenance(
    settings: Settings, config: SearchConfig, networks: dict[str, StoredNetwork], state: dict[str, Any]
) -> dict[str, Any]:
    """The root attributes of a catalog, given the state of its workspace."""
    installed = {one.name: one.version for name in RECORDED_PACKAGES for one in metadata.distributions(name=name)}
    resolved = {name: sorted({usage[name] for usage in state["ranks"]}) for name in ("device", "precision")}
    jobs = len({usage["rank"] for usage in state["ranks"]})
    return {
        "qsoscan_version": __version__,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": command_line(),
        "settings": json.dumps({**asdict(settings), **resolved, "jobs": jobs, "directory": os.getcwd()}, default=str),
        "networks": {role: {"name": one.name, "sha256": one.card["sha256"]} for role, one in networks.items()},
        "search_config": asdict(config),
        "ranks": state["ranks"],
        "packages": installed,
        "identity": state["identity"],
    }
