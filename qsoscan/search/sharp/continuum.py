"""One continuum through the whole of a sharp spectrum, as levels at evenly spaced knots."""

from typing import NamedTuple, Self

import numpy as np

from qsoscan.physics.components import observed_transmission, position_of, wave_of
from qsoscan.physics.voigt_fit import residual_continuum
from qsoscan.search.components.systems import Metals
from qsoscan.search.continuum.interpolation import continuum_on_pixels
from qsoscan.search.forest.continuum import KNOT_KMS, fit_forest_continuum
from qsoscan.search.forest.pixels import BLUE_REST_RANGE, FOREST_REST_RANGE
from qsoscan.search.inference import Networks
from qsoscan.search.sharp.spectrum import SharpSpectrum

# The forest's continuum is fitted on past the quasar's Ly-alpha, where the autoencoder's is poorest, to this range's
# end. It gives way to the autoencoder's gradually, over the last so many km/s.
FOREST_CONTINUUM_REST_RANGE, HANDOVER_KMS = (BLUE_REST_RANGE[0], 1255.0), 4000.0
# Around metal lines the continuum follows the residuals of their fits, under Gaussians of these sigmas in turn.
METAL_SMOOTHING_KMS = (1200.0, 200.0)


class Knots(NamedTuple):
    position: np.ndarray
    level: np.ndarray

    def at(self, position: np.ndarray) -> np.ndarray:
        return np.interp(position, self.position, self.level)

    def following(self, position: np.ndarray, level: np.ndarray, handover_kms: float = 0.0) -> Self:
        """Equal to `level` where that is given, but for its last `handover_kms`.

        Its ratio to the present continuum goes on to the blue, and to the red dies away over HANDOVER_KMS.
        """
        log_ratio = np.interp(self.position, position, np.log(level / self.at(position)))
        distance = self.position - position[-1] + handover_kms
        share = np.cos(np.pi / 2 * (distance / HANDOVER_KMS).clip(0, 1)) ** 2
        return self._replace(level=self.level * np.exp(share * log_ratio))

    def following_metals(self, metals: Metals, low: float) -> Self:
        """Corrected by the residuals wherever metals were fitted, redward of the position `low`."""
        pixels = metals.model.sightline.pixels
        is_fitted, model = np.zeros(pixels.flux.size, bool), observed_transmission(pixels, metals.model.tau)
        for solution in metals.clouds.values():
            is_fitted[solution.region.pixel] = True
        pixels, correction = (
            pixels._replace(weight=pixels.weight * is_fitted * (pixels.position > low)),
            np.ones(model.size),
        )
        for sigma_kms in METAL_SMOOTHING_KMS:
            correction *= residual_continuum(pixels, model * correction, sigma_kms)
        # The forest has its own.
        share = ((self.position - low) / METAL_SMOOTHING_KMS[0]).clip(0, 1)
        return self._replace(level=self.level * np.interp(self.position, pixels.position, correction) ** share)


def first_continuum(networks: Networks, spectrum: SharpSpectrum, has_forest: bool) -> Knots:
    """The autoencoder's or the user's, and through a forest the one that the forest's own network finds."""
    first, last = position_of(spectrum.batch.wave[[0, -1]])
    position = np.arange(first - KNOT_KMS / 2, last + KNOT_KMS, KNOT_KMS)
    level = continuum_on_pixels(spectrum.continuum[None], wave_of(position), spectrum.batch.z_qso)[0]
    knots = Knots(position, level.astype(float))
    # What is left of a damping wing acts as an error of the continuum, even of one that was given.
    # And a given one seldom follows Lyman limits, which dim the higher Lyman lines.
    is_given = spectrum.batch.normalised and not spectrum.dlas.size
    if not has_forest or not (forest := spectrum.forest(BLUE_REST_RANGE if is_given else FOREST_CONTINUUM_REST_RANGE)):
        return knots
    past_forest_kms = forest.position[-1] - position_of(np.array(FOREST_REST_RANGE[1] * (1 + spectrum.z_qso)))
    handover_kms = HANDOVER_KMS if is_given else np.clip(past_forest_kms, 0, HANDOVER_KMS)
    level = fit_forest_continuum(networks, forest, spectrum.prepared.config.forest)
    return knots.following(forest.position, level, handover_kms)
