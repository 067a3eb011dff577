"""One continuum through the whole of a sharp spectrum, as levels at evenly spaced knots."""

from typing import NamedTuple, Self

import numpy as np

from qsoscan.physics.components import observed_transmission, position_of
from qsoscan.physics.voigt_fit import residual_continuum
from qsoscan.search.components.systems import Metals
from qsoscan.search.forest.continuum import KNOT_KMS
from qsoscan.search.forest.pixels import BLUE_REST_RANGE

# The forest's continuum is fitted on past the quasar's Ly-alpha, where the autoencoder's is poorest, to this range's
# end. It gives way to the autoencoder's gradually, over the last so many km/s.
FOREST_CONTINUUM_REST_RANGE, HANDOVER_KMS = (BLUE_REST_RANGE[0], 1255.0), 4000.0
# Around metal lines the continuum follows the residuals of their fits, under a Gaussian of this sigma.
METAL_SMOOTHING_KMS = 200.0


class Knots(NamedTuple):
    position: np.ndarray
    level: np.ndarray

    @staticmethod
    def positions_for(wave: np.ndarray) -> np.ndarray:
        first, last = position_of(wave[[0, -1]])
        return np.arange(first - KNOT_KMS / 2, last + KNOT_KMS, KNOT_KMS)

    def at(self, position: np.ndarray) -> np.ndarray:
        return np.interp(position, self.position, self.level)

    def following(self, position: np.ndarray, level: np.ndarray, handover_kms: float = 0.0) -> Self:
        """Equal to `level` where that is given, but for its last `handover_kms`.

        Beyond either end, what it differs by from the present continuum dies away over HANDOVER_KMS.
        """
        log_ratio = np.interp(self.position, position, np.log(level / self.at(position)))
        distance = np.maximum(position[0] - self.position, self.position - position[-1] + handover_kms)
        share = np.cos(np.pi / 2 * (distance / HANDOVER_KMS).clip(0, 1)) ** 2
        return self._replace(level=self.level * np.exp(share * log_ratio))

    def following_metals(self, metals: Metals, low: float) -> Self:
        """Corrected by the residuals wherever metals were fitted, redward of the position `low`."""
        pixels, is_fitted = metals.model.sightline.pixels, np.zeros(metals.model.sightline.sigma_kms.size, bool)
        for solution in metals.clouds.values():
            is_fitted[solution.region.pixel] = True
        model, weight = (
            observed_transmission(pixels, metals.model.tau),
            pixels.weight * is_fitted * (pixels.position > low),
        )
        correction = residual_continuum(
            pixels.flux, weight, model, METAL_SMOOTHING_KMS / np.median(np.diff(pixels.position))
        )
        return self._replace(level=self.level * np.interp(self.position, pixels.position, correction))
