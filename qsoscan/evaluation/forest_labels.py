"""Voigt-fit labels: the components of a mock forest that its data can resolve."""

from pathlib import Path

import numpy as np

from qsoscan.mocks.forest_files import write_forest_file
from qsoscan.mocks.forests import ForestMock, ForestPopulation, forest_mocks
from qsoscan.mocks.output import filling
from qsoscan.physics.voigt_fit import MODEL_SNR, fit_forest
from qsoscan.search.forest.pixels import cut_forest


def label_forest(mock: ForestMock) -> np.ndarray:
    """Fit from the truth, dropping components. Skewers have no true components, so their fit may also add some."""
    forest = cut_forest(mock.hydrogen_only, 0)
    if forest is None:
        return mock.components[:0]
    sweeps = 2 if mock.is_voigt else 3
    return fit_forest(
        forest.normalised(1.0), mock.components, MODEL_SNR, may_add=not mock.is_voigt, sweeps=sweeps
    ).components


def write_labelled_forests(directory: Path, population: ForestPopulation, count: int, seed: int) -> None:
    with filling(directory):
        for number, mock in enumerate(forest_mocks(population, count, seed)):
            write_forest_file(directory, number, mock, label_forest(mock))
