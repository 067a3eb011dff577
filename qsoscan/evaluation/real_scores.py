"""The networks on real spectra: null tests and injections."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from qsoscan.catalog.schema import FAILED_FILE_STATUSES, Tables
from qsoscan.errors import SetupError
from qsoscan.evaluation.continuum_scores import on_native_pixels
from qsoscan.evaluation.dla_scores import STRONG_LINE_SNR
from qsoscan.evaluation.injection import DOUBLETS, inject_doublets, score_injections
from qsoscan.evaluation.redshift_scores import flags_by_mistake, score_flags
from qsoscan.evaluation.scores import ratio
from qsoscan.run.feed import Feed, FileRecord, ReadOptions
from qsoscan.search.continuum.fit import choose_continuum
from qsoscan.search.inference import Networks
from qsoscan.search.prepare import prepare
from qsoscan.search.scan import scan
from qsoscan.spectra import Spectra
from qsoscan.statistics.injection.null_tests import search_null_tests

log = logging.getLogger(__name__)

LINES, SYSTEMS = f"lines above S/N {STRONG_LINE_SNR:g}", "CIV + MgII systems"


def score_real_spectra(networks: Networks, inputs: Sequence[str], options: ReadOptions, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    counts = {search: Counter[str]() for search in ("real", "mirrored", "decoy")}
    injections, flags = [], []
    for _, spectrum in each_quasar(inputs, options):
        prepared = prepare([spectrum])
        continuum = choose_continuum(networks, prepared)
        tables = scan(networks, prepared, continuum, forests=False)
        if b"metals" not in tables["coverage"]["search"]:
            continue
        level = on_native_pixels(prepared.gridded, continuum.flux)
        for search, found in ({"real": tables} | search_null_tests(networks, prepared, continuum)).items():
            counts[search] += _count(found)
        flags.append(flags_by_mistake(networks, spectrum))
        injections.append(inject_doublets(networks, spectrum, level, rng))
    if not injections:
        raise SetupError("no quasar in the input could be searched for metals")

    null_tests: dict[str, dict[str, float]] = {kind: {"real": counts["real"][kind]} for kind in (LINES, SYSTEMS)}
    for kind, null in ((LINES, "mirrored"), (SYSTEMS, "mirrored"), (SYSTEMS, "decoy")):
        null_tests[kind] |= {null: counts[null][kind], f"{null}_ratio": ratio(counts[null][kind], counts["real"][kind])}
    return {
        "null tests": null_tests,
        f"doublets injected into {len(injections)} spectra": score_injections(np.concatenate(injections)),
        "POOR_CONTINUUM": score_flags(flags),
    }


def each_quasar(inputs: Sequence[str], options: ReadOptions) -> Iterator[tuple[str, Spectra]]:
    """Each quasar alone, with the name of its file."""
    for file in options.list_files(inputs):
        feed = Feed([file], options)
        for batch in (batch for chunk in feed for batch in chunk):
            yield from ((Path(file.name.decode()).name, batch.select([row])) for row in range(len(batch)))
        warn_of_failures(feed.records)


def each_chunk(inputs: Sequence[str], options: ReadOptions) -> Iterator[list[Spectra]]:
    feed = Feed(options.list_files(inputs), options)
    yield from feed
    warn_of_failures(feed.records)


def warn_of_failures(records: Iterable[FileRecord]) -> None:
    for record in records:
        if record.status in FAILED_FILE_STATUSES:
            log.warning("left out %s: %s", record.path.decode(errors="replace"), record.message)


def _count(tables: Tables) -> Counter[str]:
    doublets = np.isin(tables["absorbers"]["ion"], [ion.encode() for ion in DOUBLETS])
    return Counter({LINES: int((tables["lines"]["snr"] > STRONG_LINE_SNR).sum()), SYSTEMS: int(doublets.sum())})
