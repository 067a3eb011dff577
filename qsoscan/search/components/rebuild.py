"""The fitted model of a spectrum, rebuilt from its rows in a catalog."""

import numpy as np

from qsoscan.physics.components import as_components, make_pixels, observed_transmission, optical_depth, position_of
from qsoscan.physics.species import ATOMIC_DATA, HYDROGEN, OTHER, lines_of, species_of
from qsoscan.physics.voigt import DAMPED_B_KMS

# Fine enough for the narrowest component that a fit gives.
SAMPLE_KMS = 2.6


def model_transmission(
    wave: np.ndarray, lsf_sigma_kms: np.ndarray | float, *tables: np.ndarray, separately: bool = False
) -> np.ndarray:
    """The share of the continuum that some absorbers leave in pixels at these ascending wavelengths, two or more.

    Each of the `tables` is any rows of `components`, `forest`, `dlas` or `other_lines`, and every transition of each
    row counts. The result has been through the line spread, and is (pixels,) for all the rows together or, if
    `separately`, (rows, pixels) for each alone.
    """
    species, components = map(np.concatenate, zip(*map(_as_components, tables), strict=True))
    ones = np.ones(wave.size)
    pixels = make_pixels(position_of(wave), ones, ones, lsf_sigma_kms, SAMPLE_KMS)
    row, transition = lines_of(species)

    def through(lines: np.ndarray) -> np.ndarray:
        tau = optical_depth(pixels.sample_position, components[row[lines]], ATOMIC_DATA[transition[lines]])
        return observed_transmission(pixels, tau)

    if separately:
        return np.reshape([through(row == one) for one in range(species.size)], (species.size, wave.size))
    return through(row >= 0)


def _as_components(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    names = rows.dtype.names or ()
    is_hydrogen = "log_nhi" in names
    species = species_of(rows["ion"]) if "ion" in names else np.full(rows.size, HYDROGEN if is_hydrogen else OTHER)
    b_kms = rows["b"] if "b" in names else np.full(rows.size, DAMPED_B_KMS)
    return species, as_components(rows["z"], rows["log_nhi" if is_hydrogen else "log_n"], b_kms)
