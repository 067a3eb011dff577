"""From the options of `qsoscan evaluate` to its figures."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from qsoscan.errors import SetupError
from qsoscan.evaluation.continuum_scores import linear_limit, score_published_pcas
from qsoscan.evaluation.degradation import score_degradation
from qsoscan.evaluation.forest_scores import score_forest_mocks, score_real_forests
from qsoscan.evaluation.mock_scores import score_mocks
from qsoscan.evaluation.published_scores import score_published
from qsoscan.evaluation.real_scores import each_chunk, each_quasar, score_real_spectra
from qsoscan.mocks.forests import STANDARD_FORESTS
from qsoscan.mocks.sightlines import STANDARD_TEST, STANDARD_WORKLOAD
from qsoscan.mocks.skewers import with_skewers
from qsoscan.networks.devices import place
from qsoscan.outputs import refuse_existing
from qsoscan.parallel.local import available_cores
from qsoscan.plotting import Drawing
from qsoscan.run.settings import Reading
from qsoscan.search.inference import Networks, load_networks

DEFAULT_MOCKS, DEFAULT_FORESTS = 1000, 40


@dataclass(frozen=True, kw_only=True)
class Settings(Reading):
    """The options of `qsoscan evaluate`."""

    published: Path | None
    degrade: float | None
    z_range: tuple[float, float] | None
    survey: str
    snr: float | None
    skewers: Path | None
    count: int | None
    seed: int
    pcas: Path | None
    limit: bool
    precision: str
    models: Path | None
    figure: Path | None
    overwrite: bool

    @property
    def drawing(self) -> Drawing:
        return (self.figure, self.overwrite) if self.figure else None


def evaluate(settings: Settings) -> dict[str, Any]:
    if not settings.inputs and (settings.redshifts or settings.published or settings.degrade):
        raise SetupError("--redshifts, --published and --degrade are for real spectra, but no INPUT was given")
    if settings.inputs and settings.snr:
        raise SetupError("--snr is for mocks; to lower the S/N of real spectra, use --degrade")
    if settings.degrade and settings.survey == "echelle":
        raise SetupError("--degrade tests the metal search, and `--survey echelle` the forest's: give only one")
    if settings.figure:
        if settings.inputs and settings.survey != "echelle":
            raise SetupError("--figure is for mocks, and for real forests")
        refuse_existing(settings.figure, settings.overwrite)
    stored = load_networks(settings.models)
    place(precision=settings.precision, threads=available_cores())
    return (_on_real_spectra if settings.inputs else _on_mocks)(Networks(stored), settings)


def _on_real_spectra(networks: Networks, settings: Settings) -> dict[str, Any]:
    options = settings.read_options()
    if settings.survey == "echelle":
        quasars = each_quasar(settings.inputs, options)
        return score_real_forests(
            networks, quasars, settings.published, settings.z_range or (0.0, 7.0), settings.drawing
        )
    figures: dict[str, Any] = {}
    if settings.published:
        figures |= score_published(networks, settings.inputs, options, settings.published, settings.redshifts)
    if settings.degrade:
        figures |= score_degradation(networks, each_chunk(settings.inputs, options), settings.degrade, settings.seed)
    return figures or score_real_spectra(networks, settings.inputs, options, settings.seed)


def _on_mocks(networks: Networks, settings: Settings) -> dict[str, Any]:
    if settings.survey == "echelle" or settings.skewers:
        forests = replace(STANDARD_FORESTS, z_range=settings.z_range or STANDARD_FORESTS.z_range)
        forests = replace(forests, snr_range=(settings.snr, settings.snr)) if settings.snr else forests
        forests = with_skewers(forests, settings.skewers) if settings.skewers else forests
        return score_forest_mocks(networks, forests, settings.count or DEFAULT_FORESTS, settings.seed, settings.drawing)
    count, seed = settings.count or DEFAULT_MOCKS, settings.seed
    population = STANDARD_WORKLOAD if settings.survey == "desi" else replace(STANDARD_TEST, survey=settings.survey)
    population = replace(population, median_snr=settings.snr, snr_scatter_dex=0) if settings.snr else population
    low, high = sorted(settings.z_range or population.z_range)
    figures = score_mocks(
        networks, settings.models, replace(population, z_range=(low, high)), count, seed, settings.drawing
    )
    if settings.pcas:
        figures["median AFFE"] |= score_published_pcas(networks, settings.pcas, count, seed)
    if settings.limit:
        figures["median AFFE"]["best linear fit, with no absorption"] = linear_limit(count, seed)
    return figures
