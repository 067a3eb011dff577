"""A run's identity: all that its rows depend on besides the files. Work is reused only while it stays the same.

It is a flat dictionary, which catalogs store as JSON. Its keys are therefore part of the format, and must not change.
"""

from dataclasses import asdict
from typing import Any

from qsoscan import __version__
from qsoscan.catalog.stored import StoredCatalog
from qsoscan.errors import SetupError
from qsoscan.networks.store import StoredNetwork
from qsoscan.search.config import DEFAULT_CONFIG, SearchConfig

Identity = dict[str, Any]
HASH_DIGITS = 16
# What users call each key. Others that begin with `model.` or `config.` are named in `_in_words`.
WORDS = {
    "release": "the release of qsoscan",
    "redshifts_hash": "the hash of the --redshifts table",
    "z": "--z",
    "resolution": "--resolution",
    "normalised": "--normalised",
    "precision": "--precision",
    "medium": "the medium",
    "columns": "--columns",
    "config.metals.min_probability": "--min-probability",
    "no_refine": "--no-refine",
    "spectra_hash": "the hash of the catalog's spectra and redshifts",
    "absorbers": "--absorber",
    "copies": "copies of each spectrum",
    "seed": "--seed",
}


def search_identity(networks: dict[str, StoredNetwork], config: SearchConfig) -> Identity:
    """The part that decides what is found in a given spectrum: the release, the networks and the thresholds."""
    return {
        "release": __version__,
        **{f"model.{name}": network.card["sha256"][:HASH_DIGITS] for name, network in networks.items()},
        **{f"config.{part}.{name}": value for part, own in asdict(config).items() for name, value in own.items()},
    }


def stored_config(catalog: StoredCatalog) -> SearchConfig:
    """The thresholds with which a catalog was made. Any that its release did not record take today's defaults."""
    stored = catalog.json("search_config") or {}
    parts = {
        part: type(defaults)(**{name: stored.get(part, {}).get(name, value) for name, value in vars(defaults).items()})
        for part, defaults in vars(DEFAULT_CONFIG).items()
    }
    return SearchConfig(**parts)


def check_same_search(catalog: StoredCatalog, today: Identity) -> None:
    """Refuse a catalog whose search cannot be repeated, given today's `search_identity` with its `stored_config`."""
    made = catalog.json("identity")
    reasons = [describe_changes({key: made.get(key) for key in today}, today)]
    if gone := [key.removeprefix("config.") for key in made if key.startswith("config.") and key not in today]:
        reasons.append(f"it had thresholds that no longer exist ({', '.join(gone)})")
    if changed := "; ".join(filter(None, reasons)):
        raise SetupError(f"the search would not be the catalog's: {changed}; repeat its `qsoscan run` with --overwrite")


def describe_changes(before: Identity, now: Identity) -> str:
    """In words, each thing that differs; empty if none does."""
    return "; ".join(
        f"{_in_words(key)} was {_shown(before.get(key))}, and is now {_shown(now.get(key))}"
        for key in before | now
        if before.get(key) != now.get(key)
    )


def _in_words(key: str) -> str:
    kind, _, name = key.partition(".")
    if key in WORDS:
        return WORDS[key]
    if kind == "model":
        return f"the hash of the {name} model"
    if kind == "config":
        return f"the threshold {name}"
    return key  # the keys of format 2 are words already


def _shown(value: Any) -> str:
    if value is None or value is False or value == []:
        return "not given"
    return "given" if value is True else ",".join(map(str, value)) if isinstance(value, list) else str(value)
