"""All that `qsoscan evaluate` measures."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from qsoscan.analysis.continuum_scores import linear_limit, score_published_pcas
from qsoscan.analysis.mock_scores import score_mocks
from qsoscan.analysis.real_scores import score_real_spectra
from qsoscan.cluster.local import available_cores
from qsoscan.errors import SetupError
from qsoscan.mocks.sightlines import STANDARD_TEST
from qsoscan.networks import runtime
from qsoscan.pipeline.networks import Networks, load_networks


def evaluate(
    inputs: Sequence[str],
    redshifts: Path | None,
    published: Path | None,
    survey: str,
    count: int,
    seed: int,
    pcas: Path | None,
    limit: bool,
    precision: str,
    models: Path | None,
) -> dict[str, Any]:
    if not inputs and (redshifts or published):
        raise SetupError("--redshifts and --published describe real spectra, but no INPUT was given")
    stored = load_networks(models)
    runtime.place(precision=precision, threads=available_cores())
    networks = Networks(stored)
    if inputs:
        return score_real_spectra(networks, inputs, redshifts, published, seed)
    figures = score_mocks(networks, models, replace(STANDARD_TEST, survey=survey), count, seed)
    if pcas:
        figures["median AFFE"] |= score_published_pcas(networks, pcas, count, seed)
    if limit:
        figures["median AFFE"]["best linear fit, with no absorption"] = linear_limit(count, seed)
    return figures
