"""A system as a file of starting guesses for VPFIT (Carswell & Webb 2014), with its spectrum beside it."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from string import ascii_lowercase

import numpy as np

from qsoscan.outputs import new_file
from qsoscan.products.export.vpfit_model import StartingModel, starting_model
from qsoscan.products.observed import Observed
from qsoscan.products.profiles import Origin
from qsoscan.products.system import System
from qsoscan.spectra import pixel_edges

# Letters after a value are its label. In capitals they tie it to the value that has them in lower case or, if there
# is none, fix it. Labels that start late in the alphabet may have other meanings, so ties keep clear of those.
TIE_LABELS = ["".join(letters) for letters in product("abcdefghijklmnop", ascii_lowercase)]
FIXED = "SF"
# VPFIT reads lines and file names into strings of fixed length.
MAX_NAME_LETTERS, MAX_ID_LETTERS = 32, 50
BAD_PIXEL_ERROR = -1.0


def write_vpfit(system: System, ions: tuple[str, ...], output: Path, overwrite: bool) -> Path:
    """Returns the path of the spectrum."""
    observed, model = system.profiles.observed, starting_model(system, ions)
    # VPFIT splits its lines at spaces and commas, and takes ! for a comment.
    data_name = f"{re.sub('[^A-Za-z0-9]', '_', output.name)[:MAX_NAME_LETTERS]}_system{system.key}.dat"
    lines = [*_comments(system, model), "  *", *_region_lines(observed, model, data_name), "  *"]
    with new_file(output, overwrite) as guesses, new_file(output.with_name(data_name), overwrite) as data:
        guesses.write_text("\n".join([*lines, *_component_lines(system, model), ""]), "ascii")
        _write_spectrum(observed, data)
    return output.with_name(data_name)


def _comments(system: System, model: StartingModel) -> Iterator[str]:
    profiles = system.profiles
    name = re.sub("[^A-Za-z0-9_.+-]", "_", profiles.observed.row["id"].decode())[:MAX_ID_LETTERS]
    yield f"! qsoscan system {system.key}, z = {system.z:.6f}, in {name}"
    if not system.is_fitted:
        yield "! Not fitted: each ion has one component, guessed from its equivalent widths."
    if not all(profiles.is_modelled(profiles.observed.wave[region.pixels]).all() for region in model.regions):
        yield "! The forest around the DLA is not modelled: mask its lines, or add them."
    for name in model.left_out:
        yield f"! {name} is left out: it is masked, or lies in unfitted forest."


def _region_lines(observed: Observed, model: StartingModel, data_name: str) -> Iterator[str]:
    edges = pixel_edges(observed.wave)
    for pixels, transitions in model.regions:
        low, high = edges[pixels.start], edges[pixels.stop]
        resolution = f"vfwhm={observed.fwhm_kms((low + high) / 2):.3f}"
        yield f"  {data_name}  1  {low:.4f}  {high:.4f}  {resolution}  ! {' '.join(transitions[:3])}"


def _component_lines(system: System, model: StartingModel) -> Iterator[str]:
    """The last three columns are the turbulent b and temperature, which only a tied b uses, and "every region"."""
    is_tied = system.owns(model.components) & model.is_free
    counts = Counter(model.components["z"][is_tied].tolist())
    labels = dict(zip((z for z, count in counts.items() if count > 1), TIE_LABELS, strict=False))
    for one, is_free, may_tie in zip(model.components, model.is_free, is_tied, strict=True):
        n_label = z_label = b_label = "" if is_free else FIXED
        if may_tie and one["z"] in labels:
            z_label, labels[one["z"]] = labels[one["z"]], labels[one["z"]].upper()
        if one["origin"] == Origin.DLA:  # its wings say nothing of b
            b_label = FIXED
        values = f"{one['log_n']:8.4f}{n_label:2} {one['z']:12.8f}{z_label:2} {one['b']:9.4f}{b_label:2}"
        note = f"  ! system {one['system']}" if one["system"] not in (-1, system.key) else ""
        yield f"   {_ion_name(one['ion'].decode()):6} {values}   0.00   0.00E+00  0{note}"


def _ion_name(ion: str) -> str:
    """As in VPFIT's atomic data, where an element takes two letters: `C IV`, but `MgII`."""
    return "??" if ion == "other" else ion if ion[1].islower() else f"{ion[0]} {ion[1:]}"


def _write_spectrum(observed: Observed, path: Path) -> None:
    """Vacuum wavelength, normalised flux and error. It is whole, so that regions can be added by hand."""
    flux, error = observed.normalised(slice(None))
    is_good = np.isfinite(flux) & np.isfinite(error)
    columns = observed.wave, np.where(is_good, flux, 1.0), np.where(is_good, error, BAD_PIXEL_ERROR)
    np.savetxt(path, np.column_stack(columns), ("%.6f", "%.6e", "%.6e"))
