"""The fits of one sharp spectrum, in order.

1. The continuum is carried through the forest.
2. The metals are decomposed on their transitions redward of the forest.
3. The forest has a first fit, around those metals.
4. The metals' transitions in the forest are fitted among its lines.
5. The forest is fitted again, and its saturated lines once more with their higher Lyman lines.

A forest that is too blurred to be listed has steps 3 and 4 only.
"""

import numpy as np

from qsoscan.catalog.schema import DETAILS, Tables, empty_tables
from qsoscan.networks.forest import ForestOutputs
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.components import observed_transmission, redshift_of, wave_of
from qsoscan.physics.voigt_fit import limit_snr
from qsoscan.search.components.in_forest import fit_in_forest
from qsoscan.search.components.model import Model
from qsoscan.search.components.region import add_components, join, other_lines, parameters_of
from qsoscan.search.components.rows import metal_rows
from qsoscan.search.components.systems import fit_metals
from qsoscan.search.forest.components import (
    FittedForest,
    begin_fit,
    listed_lines,
    network_components,
    recalibrated,
    sweep_again,
)
from qsoscan.search.forest.detections import latent_distance, run_network
from qsoscan.search.forest.pixels import BLUE_REST_RANGE, FOREST_REST_RANGE, Forest, is_echelle
from qsoscan.search.forest.rows import component_rows, coverage_rows
from qsoscan.search.forest.series import refit_saturated
from qsoscan.search.inference import Networks
from qsoscan.search.sharp.continuum import first_continuum
from qsoscan.search.sharp.spectrum import SharpSpectrum

# Beyond this position, at z = 4.5, too little of the forest transmits for metals to be told from it.
LAST_METAL_FOREST_KMS = C_KMS * np.log1p(4.5)


def fit_spectrum(networks: Networks, spectrum: SharpSpectrum, forests: bool, refine: bool) -> tuple[Tables, float]:
    """Its rows of the tables that the fits fill or change, and its forest's latent distance or NaN."""
    config, forest = spectrum.prepared.config.forest, spectrum.forest(FOREST_REST_RANGE) if forests else None
    is_listed = forest is not None and bool(is_echelle(spectrum.batch)[0])
    if not is_listed and not spectrum.absorbers.size:
        return empty_tables(), np.nan
    fits = _Fits(networks, spectrum, is_listed)
    if forest is None or not is_listed:
        if forest and refine and fits.metals.clouds and forest.position[0] < LAST_METAL_FOREST_KMS:
            fits.begin_forest(forest)
        return fits.rows(), np.nan

    if refine:
        fitted = fits.finish_forest(*fits.begin_forest(forest))
        outputs, (lines, fits.unlisted) = fitted.outputs, listed_lines(networks, fitted, config)
    else:
        outputs = fits.run_network(forest)
        lines = network_components(networks, forest, outputs, config)
    rows = {"forest": component_rows(spectrum.key, forest, lines), "coverage": coverage_rows(spectrum.key, forest)}
    return fits.rows() | rows, latent_distance(networks, forest, outputs)


class _Fits:
    """The continuum and the metals, which every step may change."""

    def __init__(self, networks: Networks, spectrum: SharpSpectrum, has_forest: bool) -> None:
        """Steps 1 and 2."""
        self.networks, self.spectrum, self.config = networks, spectrum, spectrum.prepared.config
        self.knots = first_continuum(networks, spectrum, has_forest)
        sightline = spectrum.sightline(self.knots.at(spectrum.binned.position))
        self.metals = fit_metals(sightline, spectrum.z_qso, spectrum.absorbers, spectrum.lines)
        self.forest_end = -np.inf  # the position up to which the forest has been fitted
        self.unlisted = np.zeros((0, 3))  # its components that are not listed as hydrogen

    def run_network(self, forest: Forest) -> ForestOutputs:
        """On a forest without its metals."""
        pixels = forest.normalised(1.0)
        tau = add_components(np.zeros(pixels.sample_position.size), pixels.sample_position, self.metals.model.owned())
        forest = forest.without(observed_transmission(pixels, tau))
        return run_network(self.networks, forest, self.knots.at(forest.position), self.config.forest)

    def begin_forest(self, forest: Forest) -> list[FittedForest]:
        """Steps 3 and 4. Return the forest's fit, and that of any blue forest."""
        metals, pixel_position = self.metals, self.spectrum.binned.position
        parts = [
            begin_fit(
                part, self.knots.at(part.position), self.run_network(part), self.config.forest, metals.model.owned()
            )
            for part in filter(None, (forest, self.spectrum.forest(BLUE_REST_RANGE)))
        ]
        position = np.concatenate([one.forest.position for one in reversed(parts)])
        self.knots = self.knots.following(position, np.concatenate([one.continuum for one in reversed(parts)]))
        self.forest_end = position[-1]
        if not metals.clouds:
            return parts
        sightline = self.spectrum.sightline(self.knots.at(pixel_position))
        limited = limit_snr(sightline.pixels, parts[0].max_snr).weight
        np.copyto(sightline.pixels.weight, limited, where=pixel_position < self.forest_end)
        lines = [other_lines(one.fit.components) for one in parts]
        metals.model = Model(sightline, join(metals.model.owned(), metals.model.unrelated(self.forest_end), *lines))
        fit_in_forest(metals, (position[0], min(self.forest_end, LAST_METAL_FOREST_KMS)), self.config.components)
        return [one.starting_from(parameters_of(metals.model.unrelated(*one.reach))) for one in parts]

    def finish_forest(self, fitted: FittedForest, blue: FittedForest | None = None) -> FittedForest:
        """Step 5."""
        metals = self.metals.model.owned()
        fitted = sweep_again(fitted, metals)
        fitted = recalibrated(refit_saturated(fitted, blue, metals) if blue else fitted, metals)
        self.knots = self.knots.following(fitted.forest.position, fitted.continuum)
        return fitted

    def rows(self) -> Tables:
        """Those of every table but the forest's own."""
        key, tables = self.spectrum.key, empty_tables()
        tables["components"], tables["absorbers"] = metal_rows(self.metals, self.spectrum.absorbers)
        position, level = self.knots.following_metals(self.metals, self.forest_end)
        tables["forest_continua"] = DETAILS["forest_continua"].rows(
            level.size, spectrum=key, wave=wave_of(position), level=level
        )
        position, log_n, ln_b = np.concatenate(
            (self.unlisted, parameters_of(self.metals.model.unrelated(self.forest_end)))
        ).T
        tables["other_lines"] = DETAILS["other_lines"].rows(
            log_n.size, spectrum=key, z=redshift_of(position), log_n=log_n, b=np.exp(ln_b)
        )
        return tables
