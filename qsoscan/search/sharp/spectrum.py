"""One sharp spectrum of a chunk, and the pixels that each of its fits takes from it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qsoscan.networks.grid import FOLD, PIXELS
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.components import wave_of
from qsoscan.physics.species import HYDROGEN
from qsoscan.physics.voigt import DAMPED_B_KMS
from qsoscan.search.components.pixels import BIN_KMS, Binned, bin_pixels, normalise
from qsoscan.search.components.region import NO_OWNER, Sightline, add_components, make_components
from qsoscan.search.forest.pixels import Forest, cut_forest
from qsoscan.search.prepare import Prepared
from qsoscan.spectra import Spectra

# The black core of a DLA is taken to transmit this much, so that it can be divided by.
MIN_DLA_TRANSMISSION = 1e-3


@dataclass(frozen=True)
class SharpSpectrum:
    prepared: Prepared
    key: int  # its row in the chunk
    batch: Spectra  # of it alone
    continuum: np.ndarray  # (CELLS,): the autoencoder's
    # Its rows of these tables.
    absorbers: np.ndarray
    lines: np.ndarray
    dlas: np.ndarray

    @property
    def z_qso(self) -> float:
        return float(self.batch.z_qso[0])

    @cached_property
    def binned(self) -> Binned:
        """All the pixels, masked where the metal search was, such as in uncorrected telluric bands."""
        binned = bin_pixels(self.batch, 0, slice(None), BIN_KMS)
        assert binned is not None, "a spectrum with metals or a forest has good pixels"
        pixel = self._grid_pixel(binned.position)
        is_on_grid = (pixel >= 0) & (pixel < PIXELS)
        is_hidden = is_on_grid & (self.prepared.gridded.weight[self.key, pixel * is_on_grid] == 0)
        return binned._replace(weight=binned.weight * ~is_hidden)

    def sightline(self, continuum: np.ndarray) -> Sightline:
        """The `binned` pixels, over a continuum on them and the wings of the DLAs."""
        return normalise(self.binned, continuum * np.maximum(self._damped(self.binned.position), MIN_DLA_TRANSMISSION))

    def forest(self, rest_range: tuple[float, float]) -> Forest | None:
        """Some of the pixels, with their DLAs taken out and what is dark masked; None if they have no signal."""
        if (forest := cut_forest(self.batch, 0, rest_range)) is None:
            return None
        pixel = self._grid_pixel(forest.position)
        is_dark = self.prepared.dark[self.key, pixel.clip(0) // FOLD] & (pixel >= 0)
        forest = replace(forest, weight=forest.weight * ~is_dark).without(self._damped(forest.position))
        return forest if forest.has_signal() else None

    def _damped(self, position: np.ndarray) -> np.ndarray:
        # Rounded, because a fit can turn on the last digits, which depend on the batch.
        z, log_nhi = self.dlas["z"].round(5), self.dlas["log_nhi"].astype(float).round(2)
        dlas = make_components(NO_OWNER, HYDROGEN, C_KMS * np.log1p(z), log_nhi, np.log(DAMPED_B_KMS))
        return np.exp(-add_components(np.zeros(position.size), position, dlas))

    def _grid_pixel(self, position: np.ndarray) -> np.ndarray:
        return np.floor(self.prepared.gridded.pixel(np.array(self.key), wave_of(position))).astype(int)
