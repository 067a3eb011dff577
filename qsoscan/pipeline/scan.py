"""The stages of a search, in order."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from qsoscan.catalog.schema import TABLES, Flag, Tables, empty_tables
from qsoscan.pipeline.candidates import find_candidates
from qsoscan.pipeline.contenders import make_contenders
from qsoscan.pipeline.continuum import Cells, Continuum, to_cells
from qsoscan.pipeline.coverage import find_coverage, median_snr
from qsoscan.pipeline.flags import raise_flag
from qsoscan.pipeline.grid import Gridded, to_grid
from qsoscan.pipeline.guesses import DECOY, make_guesses
from qsoscan.pipeline.measure import measure_features
from qsoscan.pipeline.networks import Networks
from qsoscan.pipeline.rows import make_rows
from qsoscan.pipeline.strip import make_strip
from qsoscan.pipeline.troughs import find_troughs
from qsoscan.pipeline.verdicts import reach_verdicts
from qsoscan.spectra import Spectra


class Stopwatch:
    """Seconds spent in each stage."""

    def __init__(self) -> None:
        self.seconds = Counter[str]()

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[stage] += time.perf_counter() - started  # type: ignore[assignment]


@dataclass(frozen=True)
class Prepared:
    """Spectra ready for the networks."""

    gridded: Gridded
    cells: Cells
    snr: np.ndarray


def prepare(batches: Sequence[Spectra]) -> Prepared:
    gridded = to_grid(batches)
    return Prepared(gridded, to_cells(gridded), median_snr(gridded))


def scan(
    networks: Networks,
    prepared: Prepared,
    continuum: Continuum | None = None,
    decoys: bool = False,
    timed: Stopwatch | None = None,
) -> Tables:
    """Search the spectra, with the given continuum or else a fitted one. Keys count from zero.

    With `decoys`, doublets of wrong separations compete with the real ones, and `absorbers` holds only those.
    """
    timed = timed or Stopwatch()
    gridded = prepared.gridded
    with timed("continuum"):
        continuum = continuum or networks.continuum(prepared.cells)
    with timed("normalise"):
        strip = make_strip(gridded, continuum.level)
        coverage, searchable = find_coverage(gridded, strip)
        strip.stop[~searchable] = strip.start[~searchable]
    with timed("U-Net"):
        outputs = networks.lines(strip)
        candidates = find_candidates(strip, outputs)
        bals, outflow_covered = find_troughs(gridded, strip, outputs)
    with timed("systems"):
        guesses = make_guesses(strip, gridded.shift, outputs, candidates, decoys)
        contenders = make_contenders(strip, outputs, guesses, networks.screen(guesses.inputs))
        verdicts = reach_verdicts(strip, outputs, candidates, contenders, networks.judge(contenders.inputs))
        if decoys:
            verdicts.members["named"] &= np.append(contenders.kind, 0)[verdicts.members["contender"]] == DECOY
    with timed("measure"):
        measured = measure_features(gridded, continuum.level, strip, outputs, verdicts.features)
        lines, absorbers = make_rows(gridded, contenders, verdicts, measured, continuum.poor)
        spectra = _spectrum_rows(prepared, searchable, continuum.poor, bals, outflow_covered)
    coverage = coverage[searchable[coverage["spectrum"]]]
    return empty_tables() | dict(spectra=spectra, lines=lines, absorbers=absorbers, bals=bals, coverage=coverage)


def _spectrum_rows(
    prepared: Prepared, searchable: np.ndarray, poor: np.ndarray, bals: np.ndarray, outflow_covered: np.ndarray
) -> np.ndarray:
    count = searchable.size
    has_data = np.concatenate([batch.has_good_pixels() for batch in prepared.gridded.batches])
    status = np.select([searchable, has_data], [b"ok", b"no_coverage"], b"no_good_pixels")
    indices = {
        name: np.where(outflow_covered, np.bincount(bals["spectrum"], bals[name], count), np.nan)
        for name in ("ai", "bi")
    }
    spectra = TABLES["spectra"].rows(
        count, spectrum=np.arange(count), z_qso=prepared.gridded.z_qso, snr=prepared.snr, status=status, **indices
    )
    raise_flag(spectra["flags"], Flag.POOR_CONTINUUM, poor & searchable)
    raise_flag(spectra["flags"], Flag.TROUGH, bals["spectrum"])
    return spectra
