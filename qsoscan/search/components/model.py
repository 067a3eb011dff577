"""All that has been fitted along a sightline. A fit lifts some components out, and places others in their stead."""

import numpy as np

from qsoscan.search.components.region import NO_COMPONENTS, NO_OWNER, Gas, Region, Sightline, add_components, join

# How far off, as a share, the continuum may be around a line.
CONTINUUM_ERROR = 0.04


class Model:
    def __init__(self, sightline: Sightline, components: np.ndarray = NO_COMPONENTS) -> None:
        self.sightline, self.components = sightline, NO_COMPONENTS
        self.tau = np.zeros(sightline.pixels.sample_position.size)
        self.place(components)

    def place(self, components: np.ndarray) -> None:
        self.components = join(self.components, components)
        add_components(self.tau, self.sightline.pixels.sample_position, components)

    def lift(self, marks: np.ndarray) -> np.ndarray:
        """Take out the marked components, and return them."""
        lifted, self.components = self.components[marks], self.components[~marks]
        add_components(self.tau, self.sightline.pixels.sample_position, lifted, -1.0)
        return lifted

    def region(self, windows: np.ndarray, gases: list[Gas]) -> Region:
        """That of these (2, windows) ranges of position. It shares `tau`, so what is then lifted is not held in it."""
        stretches = self.sightline.stretches(*windows)
        return Region(self.sightline, self.tau, stretches, np.full(len(stretches), CONTINUUM_ERROR), gases)

    def unrelated_in(self, region: Region) -> np.ndarray:
        """Marks the lines with no owner that are centred in the region."""
        position = self.components["position"]
        return (self.components["owner"] == NO_OWNER) & region.reaches(position, position)

    def owned(self) -> np.ndarray:
        return self.components[self.components["owner"] != NO_OWNER]

    def unrelated(self, low: float = -np.inf, high: float = np.inf) -> np.ndarray:
        """The lines with no owner between two positions, in order."""
        lines = self.components[self.components["owner"] == NO_OWNER]
        lines = lines[(lines["position"] > low) & (lines["position"] <= high)]
        return lines[np.argsort(lines["position"])]
