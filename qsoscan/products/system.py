"""One metal system, as it is drawn and exported: its components, its extent, and the transitions that show it."""

from functools import cached_property

import numpy as np

from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.species import METAL_PHASE, NAMES, REST_WAVE_OF, lines_of, species_of
from qsoscan.products.guesses import surest_first
from qsoscan.products.observed import Span
from qsoscan.products.profiles import Origin, Profiles

# A component reaches this many times its b from its centre.
REACH_PER_B = 2.0
# A fitted transition that no table names is worth having if the pixels would miss it by this many sigma.
MIN_TRANSITION_SIGMA = 5.0


class System:
    def __init__(self, profiles: Profiles, key: int) -> None:
        self.profiles, self.key = profiles, key
        absorbers, dlas = profiles.tables["absorbers"], profiles.tables["dlas"]
        self.ions, self.dlas = surest_first(absorbers[absorbers["system"] == key]), dlas[dlas["system"] == key]
        self.z = float(self.ions["z"][0])  # the zero of its velocities
        self.is_fitted = key not in profiles.unfitted["system"]
        components = profiles.fitted if self.is_fitted else profiles.guessed
        self.components = components[self.owns(components)]

    def owns(self, components: np.ndarray) -> np.ndarray:
        """Marks its metals."""
        return (components["system"] == self.key) & np.isin(components["origin"], (Origin.FITTED, Origin.GUESSED))

    def wave(self, transition: str) -> float:
        return REST_WAVE_OF[transition] * (1 + self.z)

    def velocity(self, z: np.ndarray) -> np.ndarray:
        return C_KMS * np.log((1 + z) / (1 + self.z))

    def extent(self, transition: str = "") -> Span:
        """The velocities between which it absorbs: in the phase of one metal transition, or in any."""
        components = self.components
        if transition:
            phase = METAL_PHASE[species_of(np.array([ion_of(transition)]))]
            components = components[METAL_PHASE[species_of(components["ion"])] == phase]
        if not components.size:
            return 0.0, 0.0
        centre, reach = self.velocity(components["z"]), REACH_PER_B * components["b"]
        return float((centre - reach).min()), float((centre + reach).max())

    @cached_property
    def transitions(self) -> list[str]:
        """Each ion's strongest two, the surest ion's first; then the others that are listed, or that the fit shows.

        Any in a forest that was not fitted come last.
        """
        lines = self.profiles.tables["lines"]
        listed = [
            *np.column_stack((self.ions["transition"], self.ions["transition2"])).ravel(),
            *lines["transition"][lines["system"] == self.key],
        ]
        _, possible = lines_of(np.unique(species_of(self.components["ion"])))
        sigma = {NAMES[one]: self._significance(NAMES[one]) for one in possible if self.is_fitted}
        shown = sorted((name for name in sigma if sigma[name] > MIN_TRANSITION_SIGMA), key=lambda name: -sigma[name])
        names = [name for name in dict.fromkeys([*(name.decode() for name in listed), *shown]) if name]
        return sorted(names, key=lambda name: self.profiles.is_unfitted_forest(self.wave(name)))

    def _significance(self, transition: str) -> float:
        """What a transition's ion adds to the model there, over the noise. A line under a black one adds nothing."""
        profiles, observed = self.profiles, self.profiles.observed
        if not profiles.is_modelled(np.array(self.wave(transition))):
            return 0.0
        low, high = self.extent(transition)
        fwhm_kms = observed.fwhm_kms(self.wave(transition))
        pixels = observed.pixels_about(self.wave(transition), (low - fwhm_kms, high + fwhm_kms))
        is_own = self.owns(profiles.fitted) & (profiles.fitted["ion"] == ion_of(transition))
        added = profiles.transmission(pixels, profiles.fitted[~is_own]) - profiles.transmission(pixels, profiles.fitted)
        return float(np.sqrt(np.nansum((added / observed.normalised(pixels)[1]) ** 2)))


def ion_of(transition: str) -> bytes:
    """As a catalog's `ion` has it."""
    return transition.partition("_")[0].encode()
