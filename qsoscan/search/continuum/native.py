"""The continuum that a search uses, on the spectra's native pixels."""

import numpy as np

from qsoscan.search.continuum.fit import choose_continuum
from qsoscan.search.continuum.interpolation import continuum_on_pixels
from qsoscan.search.coverage import metal_coverage
from qsoscan.search.dla.find import find_dlas
from qsoscan.search.dla.wings import apply_wings
from qsoscan.search.inference import Networks
from qsoscan.search.metals.detect.packed import pack_spectra
from qsoscan.search.prepare import Prepared
from qsoscan.search.scan import scan
from qsoscan.search.sharp.chunk import has_sharp_spectra
from qsoscan.search.spectrum_rows import search_status


def native_continuum(networks: Networks, prepared: Prepared) -> np.ndarray:
    """Fit the (spectra, native pixels) continuum of one prepared batch, in its unit of flux.

    It is what a catalog of the batch would store, without the loss of packing: the quasar's own continuum, with DLAs
    allowed for, or for a sharp spectrum that of its Voigt fits. It is NaN for a spectrum that no search covers.
    """
    gridded, (batch,) = prepared.gridded, prepared.gridded.batches
    continuum = choose_continuum(networks, prepared)
    dlas, dla_coverage, *_ = find_dlas(networks, prepared, continuum)
    winged = apply_wings(prepared, continuum, dlas)
    searched = dla_coverage.searched | metal_coverage(gridded, pack_spectra(gridded, winged.flux)).searched
    on_pixels = continuum_on_pixels(winged.remove_wings(), batch.wave, batch.z_qso)

    if has_sharp_spectra(gridded):
        knots = scan(networks, prepared, continuum)["forest_continua"]
        overlay_forest_continua(on_pixels, batch.wave, knots)
        searched[knots["spectrum"]] = True
    on_pixels[search_status(prepared, searched) != b"ok"] = np.nan
    return on_pixels


def overlay_forest_continua(on_pixels: np.ndarray, wave: np.ndarray, forest_continua: np.ndarray) -> None:
    """Overwrite the (spectra, native pixels) continua wherever these rows of `forest_continua` reach."""
    for spectrum in np.unique(forest_continua["spectrum"]):
        knots = forest_continua[forest_continua["spectrum"] == spectrum]
        inside = (wave >= knots["wave"][0]) & (wave <= knots["wave"][-1])
        on_pixels[spectrum, inside] = np.interp(wave[inside], knots["wave"], knots["level"])
