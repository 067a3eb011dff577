"""Forests from the skewers of hydrodynamic simulations."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from qsoscan.errors import SetupError
from qsoscan.mocks.forests import ForestPopulation, components_at_peaks
from qsoscan.physics.components import optical_depth, position_of

MAX_VALUES = 20_000_000  # read from a file; its later skewers are left out
MAX_SKEWER_PIXELS = 1_000_000
HYDROGEN_GRAMS, KPC_CM, THERMAL_KMS_PER_ROOT_KELVIN = 1.6735e-24, 3.0857e21, 0.12845
CHOLLA_STEP_KMS, MAX_CHOLLA_CELLS = 2.5, 2_000_000
MIN_FILLED_DEPTH = 1e-4


def with_skewers(population: ForestPopulation, path: Path) -> ForestPopulation:
    """`population`, with forests made of the file's skewers laid end to end, at the file's redshift."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            read = next((read for dataset, read in CONTRACTS.items() if dataset in file), None)
            if read is None:
                raise ValueError(f"it has none of the datasets {', '.join(CONTRACTS)}")
            z, step_kms, tau = read(file)
        if not (1.6 <= z <= 5.5 and step_kms > 0 and tau.shape[1] > 1 and np.isfinite(tau).all() and tau.any()):
            raise ValueError(f"it needs finite optical depths at z = 1.6-5.5, and is at z = {z:.3g}")
    except (OSError, KeyError, ValueError, IndexError) as cause:
        raise SetupError(f"cannot use the skewers in {path}: {cause}") from cause
    return replace(population, z_range=(z, z), absorption=partial(_lay_skewers, tau, step_kms))


def _first_rows(dataset: h5py.Dataset, max_values: int = MAX_VALUES) -> np.ndarray:
    if dataset.ndim != 2 or not 0 < dataset.shape[1] <= MAX_SKEWER_PIXELS:
        raise ValueError(f"{dataset.name} must be (skewers, pixels), with at most {MAX_SKEWER_PIXELS:,} pixels")
    return dataset[: max_values // dataset.shape[1]].astype(np.float64)


def _read_fake_spectra(file: h5py.File) -> tuple[float, float, np.ndarray]:
    header, tau = file["Header"].attrs, _first_rows(file["tau/H/1/1215"])
    box_kms = header["box"] / 1000 / header["hubble"] / (1 + header["redshift"]) * header["Hz"]
    return float(header["redshift"]), float(box_kms / tau.shape[1]), tau


def _read_illustris(file: h5py.File) -> tuple[float, float, np.ndarray]:
    """The box fills only a stretch of the instrument's wavelengths."""
    tau = _first_rows(file["tau_HI_1215"])
    filled = np.flatnonzero(np.median(tau, axis=0) > MIN_FILLED_DEPTH)
    position = position_of(file["wave"][filled[0] : filled[-1] + 1])
    return float(file.attrs["redshift"]), float(np.diff(position).mean()), tau[:, filled[0] : filled[-1] + 1]


def _read_cholla(file: h5py.File) -> tuple[float, float, np.ndarray]:
    """Each cell's gas is one thermally broadened component. Densities are comoving, and lengths in kpc/h."""
    z, hubble_kms_kpc, matter, dark, cell, grams = (
        float(np.ravel(file.attrs[name])[0]) for name in ("Current_z", "H0", "Omega_M", "Omega_L", "dx", "density_unit")
    )
    density, kelvin, peculiar_kms = (
        _first_rows(file[name], MAX_CHOLLA_CELLS) for name in ("HI_density", "temperature", "velocity")
    )
    h = 10 * hubble_kms_kpc
    cell_kpc = cell / h / (1 + z)
    cell_kms = cell_kpc * hubble_kms_kpc * np.sqrt(matter * (1 + z) ** 3 + dark)
    column = density * grams * h**2 * (1 + z) ** 3 / HYDROGEN_GRAMS * cell_kpc * KPC_CM
    b_kms = np.sqrt(THERMAL_KMS_PER_ROOT_KELVIN**2 * kelvin + cell_kms**2 / 6)
    box_kms = cell_kms * density.shape[1]
    pixels = round(box_kms / CHOLLA_STEP_KMS)
    position = (np.arange(density.shape[1]) * cell_kms + peculiar_kms) % box_kms
    cells = np.stack((position, np.log10(column + 1), np.log(b_kms)), axis=-1)
    # The box is periodic, so what spills over its ends is folded back in.
    three_boxes = np.arange(-pixels, 2 * pixels) * (box_kms / pixels)
    tau = [optical_depth(three_boxes, skewer).reshape(3, -1).sum(axis=0) for skewer in cells]
    return z, box_kms / pixels, np.array(tau)


CONTRACTS = {"tau/H/1/1215": _read_fake_spectra, "tau_HI_1215": _read_illustris, "HI_density": _read_cholla}


def _lay_skewers(
    skewers: np.ndarray, step_kms: float, rng: np.random.Generator, position: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An `Absorption`. Each skewer is rolled to start where it absorbs least, so that the joins do not show."""
    chosen = skewers[rng.integers(len(skewers), size=int(np.ptp(position) / step_kms / skewers.shape[1]) + 2)]
    laid = np.concatenate([np.roll(skewer, -np.argmin(skewer)) for skewer in chosen])
    tau = np.interp((position - position[0]) / step_kms, np.arange(laid.size), laid)
    return tau, components_at_peaks(position, tau)
