"""The stages of a search, in order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qsoscan.catalog.schema import TABLES, Flag, Tables, empty_tables
from qsoscan.pipeline.candidates import find_candidates
from qsoscan.pipeline.contenders import make_contenders
from qsoscan.pipeline.continuum import Cells, Continuum, to_cells, under_wings
from qsoscan.pipeline.coverage import damped_coverage, find_coverage, median_snr
from qsoscan.pipeline.damped import damped_inputs, find_damped, link_to_metals, wing_transmission
from qsoscan.pipeline.flags import raise_flag
from qsoscan.pipeline.forest.rows import MAX_LATENT_DISTANCE, search_forests
from qsoscan.pipeline.grid import Gridded, to_grid
from qsoscan.pipeline.guesses import DECOY, make_guesses
from qsoscan.pipeline.measure import measure_features
from qsoscan.pipeline.networks import Networks
from qsoscan.pipeline.packing import pack_continua
from qsoscan.pipeline.rows import make_rows
from qsoscan.pipeline.spikes import mask_spikes
from qsoscan.pipeline.stopwatch import Stopwatch
from qsoscan.pipeline.strip import make_strip
from qsoscan.pipeline.troughs import find_troughs, mark_wide_troughs
from qsoscan.pipeline.verdicts import reach_verdicts
from qsoscan.spectra import Spectra


@dataclass(frozen=True)
class Prepared:
    """Spectra ready for the networks."""

    gridded: Gridded
    cells: Cells
    snr: np.ndarray


def prepare(batches: Sequence[Spectra]) -> Prepared:
    """Spikes are masked in the batches themselves."""
    for batch in batches:
        mask_spikes(batch)
    gridded = to_grid(batches)
    return Prepared(gridded, to_cells(gridded), median_snr(gridded))


def scan(
    networks: Networks,
    prepared: Prepared,
    continuum: Continuum | None = None,
    decoys: bool = False,
    refine: bool = True,
    timed: Stopwatch | None = None,
    forests: bool = True,
) -> Tables:
    """Search the spectra, with the given continuum or else a fitted one. Keys count from zero.

    With `decoys`, doublets of wrong separations compete with the real ones, and `absorbers` holds only those.
    """
    timed = timed or Stopwatch()
    gridded = prepared.gridded
    with timed("continuum"):
        continuum = continuum or choose_continuum(networks, prepared)
    with timed("damped systems"):
        dla_coverage, has_forest = damped_coverage(gridded, prepared.cells)
        rows = np.flatnonzero(has_forest)
        inputs = damped_inputs(gridded, prepared.cells, continuum.level, rows)
        dlas = find_damped(gridded, prepared.cells, rows, networks.dlas(inputs))
        shaded, wings = wing_transmission(gridded, dlas)
        level = under_wings(prepared.cells, continuum, shaded, wings)
    with timed("forest"):
        forest = search_forests(networks, gridded.batch_rows() if forests else [], len(gridded), dlas, refine)
    with timed("normalise"):
        strip = make_strip(gridded, level)
        coverage, searchable = find_coverage(gridded, strip)
        strip.stop[~searchable] = strip.start[~searchable]
    with timed("U-Net"):
        outputs = mark_wide_troughs(gridded, strip, networks.lines(strip))
        candidates = find_candidates(strip, outputs)
        bals, outflow_covered = find_troughs(gridded, strip, outputs)
    with timed("systems"):
        guesses = make_guesses(strip, gridded.shift, outputs, candidates, decoys)
        contenders = make_contenders(strip, outputs, guesses, networks.screen(guesses.inputs))
        verdicts = reach_verdicts(strip, outputs, candidates, contenders, networks.judge(contenders.inputs))
        if decoys:
            verdicts.members["named"] &= np.append(contenders.kind, 0)[verdicts.members["contender"]] == DECOY
    with timed("measure"):
        measured = measure_features(gridded, level, strip, outputs, verdicts.features)
        lines, absorbers = make_rows(gridded, contenders, verdicts, measured, continuum.poor)
        link_to_metals(dlas, absorbers)
        coverage = np.concatenate((coverage, dla_coverage, forest.coverage))
        coverage = coverage.take(np.lexsort((coverage["wave_min"], coverage["spectrum"])))
        poor = continuum.poor & searchable
        raise_flag(dlas["flags"], Flag.POOR_CONTINUUM, poor[dlas["spectrum"]])
        raise_flag(dlas["flags"], Flag.TROUGH, np.isin(dlas["spectrum"], bals["spectrum"][bals["bi"] > 0]))
        spectra = _spectrum_rows(prepared, coverage, poor, bals, outflow_covered, forest.latent_distance)
        level[shaded] /= wings
        continua = pack_continua(level, np.flatnonzero(spectra["status"] == b"ok"))
    found = dict(lines=lines, absorbers=absorbers, dlas=dlas, forest=forest.components, bals=bals)
    return (
        empty_tables()
        | found
        | dict(spectra=spectra, coverage=coverage, continua=continua, forest_continua=forest.continua)
    )


def choose_continuum(networks: Networks, prepared: Prepared) -> Continuum:
    """A fitted one, except for spectra that came normalised."""
    continuum = networks.continuum(prepared.cells)
    for batch, rows in prepared.gridded.batch_rows():
        if batch.normalised:
            continuum.level[rows], continuum.poor[rows], continuum.trust[rows] = 1, False, 0
    return continuum


def _spectrum_rows(
    prepared: Prepared,
    coverage: np.ndarray,
    poor: np.ndarray,
    bals: np.ndarray,
    outflow_covered: np.ndarray,
    latent_distance: np.ndarray,
) -> np.ndarray:
    count = poor.size
    searchable = np.bincount(coverage["spectrum"], minlength=count) > 0
    has_data = np.concatenate([batch.has_good_pixels() for batch in prepared.gridded.batches])
    status = np.select([searchable, has_data], [b"ok", b"no_coverage"], b"no_good_pixels")
    indices = {
        name: np.where(outflow_covered, np.bincount(bals["spectrum"], bals[name], count), np.nan)
        for name in ("ai", "bi")
    }
    spectra = TABLES["spectra"].rows(
        count,
        spectrum=np.arange(count),
        z_qso=prepared.gridded.z_qso,
        snr=prepared.snr,
        status=status,
        latent_distance=latent_distance,
        **indices,
    )
    raise_flag(spectra["flags"], Flag.POOR_CONTINUUM, poor)
    raise_flag(spectra["flags"], Flag.UNFAMILIAR, latent_distance > MAX_LATENT_DISTANCE)
    raise_flag(spectra["flags"], Flag.TROUGH, bals["spectrum"])
    return spectra
