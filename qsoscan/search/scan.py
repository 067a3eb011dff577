"""The stages of a search, in order."""

import numpy as np

from qsoscan.catalog.schema import Tables, empty_tables
from qsoscan.search.bal.find import find_bals
from qsoscan.search.bal.wide_troughs import mark_wide_troughs
from qsoscan.search.continuum.fit import Continuum, choose_continuum
from qsoscan.search.continuum.packing import pack_continua
from qsoscan.search.coverage import join_coverage, metal_coverage
from qsoscan.search.dla.context import finish_dlas
from qsoscan.search.dla.find import find_dlas
from qsoscan.search.dla.wings import apply_wings
from qsoscan.search.inference import Networks
from qsoscan.search.metals.detect.candidates import find_candidates
from qsoscan.search.metals.detect.packed import pack_spectra
from qsoscan.search.metals.detect.zoomed import zoom_sharp_spectra
from qsoscan.search.metals.identify import identify_lines
from qsoscan.search.metals.measure import measure_lines
from qsoscan.search.prepare import Prepared
from qsoscan.search.sharp.chunk import fit_sharp_spectra, has_sharp_spectra
from qsoscan.search.spectrum_rows import spectrum_rows
from qsoscan.search.stopwatch import Stopwatch


def scan(
    networks: Networks,
    prepared: Prepared,
    continuum: Continuum | None = None,
    decoys: bool = False,
    refine: bool = True,
    timed: Stopwatch | None = None,
    forests: bool = True,
) -> Tables:
    """Search a chunk of spectra, and return its rows of every table, with keys that count from zero.

    continuum: used in place of a fitted one.
    decoys: doublets of wrong separations compete with the real ones, and `absorbers` holds only those.
    refine: the components of echelle forests are Voigt-fitted, and not left as the network gave them.
    timed: is told the seconds that each stage takes.
    forests: the forests of sharp spectra are fitted at all.
    """
    gridded, config, timed = prepared.gridded, prepared.config, timed or Stopwatch()

    with timed("continuum"):
        continuum = continuum or choose_continuum(networks, prepared)

    # DLAs come first, because their wings must be divided out of the other searches.
    with timed("damped systems"):
        damped = find_dlas(networks, prepared, continuum)
        winged = apply_wings(prepared, continuum, damped.rows)

    # Redward of the forest, the spectra are divided by their continua and laid end to end for the U-Net.
    with timed("normalise"):
        packed = pack_spectra(gridded, winged.flux)
        metals = metal_coverage(gridded, packed)
        packed.search_stop[~metals.searched] = packed.search_start[~metals.searched]
        zoomed = zoom_sharp_spectra(gridded, winged.flux, packed)

    # One network marks both the narrow lines and the BAL troughs.
    with timed("U-Net"):
        outputs = mark_wide_troughs(gridded, packed, networks.infer("lines", packed.unet_inputs), config.bals)
        candidates = find_candidates(packed, zoomed, outputs, config.metals)
        bals = find_bals(gridded, packed, outputs, config.bals)

    with timed("systems"):
        identified = identify_lines(networks, gridded, packed, zoomed, outputs, candidates, config.metals, decoys)

    with timed("measure"):
        lines, absorbers = measure_lines(gridded, winged.flux, continuum.poor, packed, zoomed, outputs, identified)
        coverage = join_coverage(metals.rows, damped.coverage.rows)
        spectra = spectrum_rows(prepared, coverage, continuum.poor, bals, np.full(len(gridded), np.nan))
        dlas = finish_dlas(damped, absorbers, bals.rows, spectra, config.dlas)
        tables = empty_tables() | {"lines": lines, "absorbers": absorbers, "dlas": dlas, "bals": bals.rows}
        unabsorbed = winged.remove_wings()

    # The forest comes last, because the DLAs and the metals must be taken out of it.
    if has_sharp_spectra(gridded) and not decoys:
        with timed("Voigt fits"):
            fitted, latent_distance = fit_sharp_spectra(networks, prepared, unabsorbed, tables, forests, refine)
            tables, coverage = tables | fitted, join_coverage(coverage, fitted["coverage"])
            spectra = spectrum_rows(prepared, coverage, continuum.poor, bals, latent_distance)

    with timed("measure"):
        continua = pack_continua(unabsorbed, np.flatnonzero(spectra["status"] == b"ok"))
    return tables | {"spectra": spectra, "coverage": coverage, "continua": continua}
