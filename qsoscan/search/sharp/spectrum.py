"""The steps for one sharp spectrum.

1. The continuum is carried through the forest.
2. The metals are decomposed on their transitions redward of the forest.
3. The forest has a first fit, around those metals.
4. The metals' transitions in the forest are fitted among its lines.
5. The forest is fitted again, and its saturated lines once more with their higher Lyman lines.
"""

from dataclasses import dataclass, replace

import numpy as np

from qsoscan.catalog.schema import DETAILS, Tables, empty_tables
from qsoscan.networks.forest import ForestOutputs
from qsoscan.networks.grid import FOLD, PIXELS
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.components import observed_transmission, position_of, redshift_of, wave_of
from qsoscan.physics.species import HYDROGEN
from qsoscan.physics.voigt import DAMPED_B_KMS
from qsoscan.physics.voigt_fit import limit_snr
from qsoscan.search.components.in_forest import fit_in_forest
from qsoscan.search.components.model import Model
from qsoscan.search.components.pixels import BIN_KMS, Binned, bin_pixels, normalise
from qsoscan.search.components.region import NO_OWNER, add_components, join, make_components, other_lines, parameters_of
from qsoscan.search.components.rows import metal_rows
from qsoscan.search.components.systems import Metals, fit_metals
from qsoscan.search.continuum.interpolation import continuum_on_pixels
from qsoscan.search.forest.components import (
    FittedForest,
    begin_fit,
    listed_lines,
    network_components,
    recalibrated,
    sweep_again,
)
from qsoscan.search.forest.continuum import fit_forest_continuum
from qsoscan.search.forest.detections import latent_distance, run_network
from qsoscan.search.forest.pixels import BLUE_REST_RANGE, FOREST_REST_RANGE, Forest, cut_forest, is_echelle
from qsoscan.search.forest.rows import component_rows, coverage_rows
from qsoscan.search.forest.series import refit_saturated
from qsoscan.search.inference import Networks
from qsoscan.search.prepare import Prepared
from qsoscan.search.sharp.continuum import FOREST_CONTINUUM_REST_RANGE, HANDOVER_KMS, Knots
from qsoscan.spectra import Spectra

# Beyond this redshift too little of the forest transmits for metals to be told from it.
MAX_METAL_FOREST_Z = 4.5
# The black core of a DLA is taken to transmit this much, so that it can be divided by.
MIN_DLA_TRANSMISSION = 1e-3


@dataclass(frozen=True)
class SharpSpectrum:
    """One spectrum of a prepared chunk, and what the searches have found in it."""

    networks: Networks
    prepared: Prepared
    key: int  # its row in the chunk
    batch: Spectra  # of it alone
    continuum: np.ndarray  # (CELLS,): the quasar's own
    found: Tables  # its rows of `absorbers`, `lines` and `dlas`

    def fit(self, forests: bool, refine: bool) -> tuple[Tables, float]:
        """Its rows of the tables that the fits fill or change, and its forest's latent distance or NaN."""
        config, tables, distance = self.prepared.config.forest, empty_tables(), np.nan
        forest = self._forest(FOREST_REST_RANGE) if forests else None
        is_listed = forest is not None and is_echelle(self.batch)[0]
        knots, binned = self._first_continuum(is_listed), self._binned()
        metals = fit_metals(
            normalise(binned, self._level(knots, binned)),
            self.batch.z_qso[0],
            self.found["absorbers"],
            self.found["lines"],
        )
        others, forest_end = metals.model.unrelated(), -np.inf
        if forest and is_listed and not refine:
            outputs = self._network_outputs(forest, knots, metals)
            tables["forest"] = component_rows(
                self.key, forest, network_components(self.networks, forest, outputs, config)
            )
        elif (
            forest
            and refine
            and (is_listed or (metals.clouds and redshift_of(forest.position[0]) < MAX_METAL_FOREST_Z))
        ):
            knots, fitted = self._fit_forest(forest, knots, binned, metals, is_listed)
            outputs, forest_end = fitted.outputs, forest.position[-1]
            others = metals.model.unrelated(forest_end)
            if is_listed:
                lines, unlisted = listed_lines(self.networks, fitted, config)
                tables["forest"], others = component_rows(self.key, forest, lines), join(other_lines(unlisted), others)
        if forest and is_listed:
            tables["coverage"], distance = (
                coverage_rows(self.key, forest),
                latent_distance(self.networks, forest, outputs),
            )

        tables["components"], tables["absorbers"] = metal_rows(metals, self.found["absorbers"])
        knots = knots.following_metals(metals, forest_end)
        tables["forest_continua"] = DETAILS["forest_continua"].rows(
            knots.level.size, spectrum=self.key, wave=wave_of(knots.position), level=knots.level
        )
        tables["other_lines"] = DETAILS["other_lines"].rows(
            others.size,
            spectrum=self.key,
            z=redshift_of(others["position"]),
            log_n=others["log_n"],
            b=np.exp(others["ln_b"]),
        )
        return tables, distance

    def _fit_forest(
        self, forest: Forest, knots: Knots, binned: Binned, metals: Metals, is_listed: bool
    ) -> tuple[Knots, FittedForest]:
        """Steps 3 to 5. They change `metals`."""
        config, parts = self.prepared.config.forest, []
        for part in filter(None, (self._forest(BLUE_REST_RANGE), forest)):
            outputs = self._network_outputs(part, knots, metals)
            parts.append(begin_fit(part, knots.at(part.position), outputs, config, metals.model.owned()))
        *blue, fitted = parts
        position = np.concatenate([one.forest.position for one in parts])
        knots = knots.following(position, np.concatenate([one.continuum for one in parts]))

        if metals.clouds:
            sightline = normalise(binned, self._level(knots, binned))
            limited = limit_snr(sightline.pixels, fitted.max_snr).weight
            np.copyto(sightline.pixels.weight, limited, where=binned.position < position[-1])
            lines = [other_lines(one.fit.components) for one in parts]
            metals.model = Model(sightline, join(metals.model.owned(), metals.model.unrelated(position[-1]), *lines))
            searched = position[0], min(position[-1], C_KMS * np.log1p(MAX_METAL_FOREST_Z))
            fit_in_forest(metals, searched, self.prepared.config.components)
            *blue, fitted = (one.starting_from(parameters_of(metals.model.unrelated(*one.reach))) for one in parts)
        if not is_listed:
            return knots, fitted
        fitted = sweep_again(fitted, metals.model.owned())
        if blue:
            fitted = refit_saturated(fitted, blue[0], metals.model.owned())
        fitted = recalibrated(fitted, metals.model.owned())
        return knots.following(forest.position, fitted.continuum), fitted

    def _first_continuum(self, through_forest: bool) -> Knots:
        position = Knots.positions_for(self.batch.wave)
        level = continuum_on_pixels(self.continuum[None], wave_of(position), self.batch.z_qso)[0].astype(float)
        knots = Knots(position, level)
        # What is left of a damping wing acts as an error of the continuum, even of one that was given.
        # And a given one seldom follows Lyman limits, which dim the higher Lyman lines.
        is_given = self.batch.normalised and not self.found["dlas"].size
        wide = self._forest(BLUE_REST_RANGE if is_given else FOREST_CONTINUUM_REST_RANGE) if through_forest else None
        if wide is None:
            return knots
        past_forest_kms = wide.position[-1] - position_of(FOREST_REST_RANGE[1] * (1 + wide.z_qso))
        level = fit_forest_continuum(self.networks, wide, self.prepared.config.forest)
        return knots.following(
            wide.position, level, HANDOVER_KMS if is_given else np.clip(past_forest_kms, 0, HANDOVER_KMS)
        )

    def _binned(self) -> Binned:
        """All the pixels, masked where the metal search was, such as in uncorrected telluric bands."""
        binned = bin_pixels(self.batch, 0, slice(None), BIN_KMS)
        assert binned is not None
        pixel = self._grid_pixel(binned.position)
        is_hidden = (
            (pixel >= 0) & (pixel < PIXELS) & (self.prepared.gridded.weight[self.key, pixel.clip(0, PIXELS - 1)] == 0)
        )
        return binned._replace(weight=binned.weight * ~is_hidden)

    def _forest(self, rest_range: tuple[float, float]) -> Forest | None:
        """Some of the pixels, with their DLAs taken out and what is dark masked; None if they have no signal."""
        if (forest := cut_forest(self.batch, 0, rest_range)) is None:
            return None
        pixel = self._grid_pixel(forest.position)
        is_dark = self.prepared.dark[self.key, pixel.clip(0) // FOLD] & (pixel >= 0)
        forest = replace(forest, weight=forest.weight * ~is_dark).without(self._damped(forest.position))
        return forest if forest.has_signal() else None

    def _network_outputs(self, forest: Forest, knots: Knots, metals: Metals) -> ForestOutputs:
        pixels = forest.normalised(1.0)
        tau = add_components(np.zeros(pixels.sample_position.size), pixels.sample_position, metals.model.owned())
        forest = forest.without(observed_transmission(pixels, tau))
        return run_network(self.networks, forest, knots.at(forest.position), self.prepared.config.forest)

    def _level(self, knots: Knots, binned: Binned) -> np.ndarray:
        """The light that reaches the metals."""
        return knots.at(binned.position) * np.maximum(self._damped(binned.position), MIN_DLA_TRANSMISSION)

    def _damped(self, position: np.ndarray) -> np.ndarray:
        # Rounded, because a fit can turn on the last digits, which depend on the batch.
        z, log_nhi = self.found["dlas"]["z"].round(5), self.found["dlas"]["log_nhi"].astype(float).round(2)
        dlas = make_components(NO_OWNER, HYDROGEN, C_KMS * np.log1p(z), log_nhi, np.log(DAMPED_B_KMS))
        return np.exp(-add_components(np.zeros(position.size), position, dlas))

    def _grid_pixel(self, position: np.ndarray) -> np.ndarray:
        return np.floor(self.prepared.gridded.pixel(np.array(self.key), wave_of(position))).astype(int)
