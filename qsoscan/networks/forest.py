"""The sliding-window network for echelle forests: its inputs, outputs, training targets and architecture.

It has a grid of its own, uniform in observed velocity, and slides along it one cell of pixels at a time. For each pixel
it gives LyID, the probability that a component is centred near it, and that component's offset (z_loc), log N and b.
For each cell it gives the errors of those three, and a correction to the continuum. Positions and components are as in
physics/components.py.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from qsoscan import records
from qsoscan.networks.buffers import input_buffer
from qsoscan.networks.contract import Contract
from qsoscan.networks.reference import reference_noise
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.components import LN_B, LOG_NHI, POSITION, redshift_of

PIXEL_KMS = 2.5
FOLD = 4  # pixels to a cell
WINDOW_PIXELS = 691  # as in the paper
DILATIONS = (1, 2, 4, 1, 2, 4, 8, 16, 32, 8, 4, 2)  # cells: with the first layer's one, they span the window
REACH_CELLS = 1 + sum(DILATIONS)
LATENT_SIZE = 32
DROPOUT_RATE = 0.04
# Forests are padded to a multiple of this length, so that the network is compiled for few shapes.
LENGTH_STEP_CELLS = 32 * max(DILATIONS)

# A cell's inputs are FOLD values of each of the PIXEL_INPUTS, and then one of each of the CELL_INPUTS.
PIXEL_INPUTS = ("depth", "optical_depth", "depth_in_sigma", "snr")
CELL_INPUTS = ("lsf", "z")
INPUT_COUNT = FOLD * len(PIXEL_INPUTS) + len(CELL_INPUTS)
# Its outputs are laid out in the same way, and followed by the latent layer.
PIXEL_OUTPUTS = ("lyid_logit", "z_loc", "log_nhi", "log_b")
CELL_OUTPUTS = ("log_z_loc_error", "log_nhi_error", "log_b_error", "log_continuum", "log_continuum_error")
OUTPUT_COUNT = FOLD * len(PIXEL_OUTPUTS) + len(CELL_OUTPUTS)
# The outputs that give a component's POSITION, LOG_NHI and LN_B, and those that give the logs of their errors.
PARAMETERS = ("z_loc", "log_nhi", "log_b")
PARAMETER_ERRORS = ("log_z_loc_error", "log_nhi_error", "log_b_error")

# Per km/s. In training, the network is told of no more than this.
MAX_TRAINED_SNR = 90.0
# The inputs state the S/N over this width, whatever the pixels.
SNR_WIDTH_KMS = 10
# LyID is trained to be 1 this near a centre.
LYID_REACH_KMS = 6.0
# A component's probability is that of a centre this near it.
NEAR_KMS = 10.0
# Outputs are of order one: a parameter is its zero plus its output times its unit. These are of z_loc in km/s,
# log10 N and ln b.
PARAMETER_ZEROS = np.array([0.0, 13.3, np.log(25.0)])
PARAMETER_UNITS = np.array([5.0, 0.7, 0.5])
LOG_CONTINUUM_UNIT = 1 / 20
# Enough for a scatter good to 13%.
DROPOUT_SAMPLES = 32


class Targets(NamedTuple):
    """What each pixel is trained towards, in the units of the outputs of the same names."""

    inside: Any  # whether the pixel is in the forest, and so counts
    lyid: Any
    z_loc: Any
    log_nhi: Any
    log_b: Any
    log_continuum: Any


def grid_positions(position: np.ndarray) -> np.ndarray:
    """The network's pixels for a forest at these positions, with at least half a window of nothing at each end."""
    cell_kms = FOLD * PIXEL_KMS
    cells = int(np.ptp(position) / cell_kms) + 2 * REACH_CELLS + 2
    cells = -(-cells // LENGTH_STEP_CELLS) * LENGTH_STEP_CELLS
    return position[0] - REACH_CELLS * cell_kms + PIXEL_KMS * np.arange(cells * FOLD)


def encode_inputs(
    position: np.ndarray,
    flux: np.ndarray,
    weight: np.ndarray,
    continuum: np.ndarray | float,
    lsf_sigma_kms: float,
    max_snr: float = MAX_TRAINED_SNR,
) -> np.ndarray:
    """The (cells, INPUT_COUNT) inputs for one forest, given on its own pixels with the flux's inverse variance.

    The network is told of no better S/N per km/s than `max_snr`. Each input is scaled to be of order one.
    """
    grid, step_kms = grid_positions(position), float(np.median(np.diff(position)))
    seen = np.interp(grid, position, weight > 0, 0, 0) > 0.999  # between two good pixels
    snr = np.interp(grid, position, np.sqrt(weight * SNR_WIDTH_KMS / step_kms) * continuum)
    snr = seen * np.minimum(snr, max_snr * np.sqrt(SNR_WIDTH_KMS))
    depth = seen * (1 - np.interp(grid, position, flux / continuum)).clip(-1.0, 1.7)
    noise_floor = 1 / np.maximum(snr, 2)  # keeps the optical depth of a black pixel finite
    scaled = {
        "depth": 2 * depth,
        "optical_depth": -0.6 * np.log((np.maximum(1 - depth, 0) + noise_floor) / (1 + noise_floor)),
        "depth_in_sigma": 0.4 * np.arcsinh(depth * snr / 3),
        "snr": 0.3 * np.log1p(snr),
        "lsf": np.sqrt(lsf_sigma_kms**2 + step_kms**2 / 4) / 3 - 1.3,
        "z": np.clip(redshift_of(grid[::FOLD]), 1.6, 5.5) - 3,
    }
    inputs = input_buffer(grid.size // FOLD, INPUT_COUNT)
    for name, channels in _split(inputs, PIXEL_INPUTS, CELL_INPUTS).items():
        channels[:] = np.reshape(scaled[name], (-1, channels.shape[-1]))
    return inputs


def split_outputs(outputs: Any) -> dict[str, Any]:
    """The outputs by name, of an array or a tensor: (..., FOLD) for the pixels' and (..., 1) for the cells'."""
    return _split(outputs, PIXEL_OUTPUTS, CELL_OUTPUTS)


def latent_of(outputs: np.ndarray) -> np.ndarray:
    """The (..., LATENT_SIZE) layer from which the outputs are made."""
    return outputs[..., OUTPUT_COUNT:]


def _split(channels: Any, of_pixels: tuple[str, ...], of_cells: tuple[str, ...]) -> dict[str, Any]:
    edges = np.cumsum([0] + [FOLD] * len(of_pixels) + [1] * len(of_cells)).tolist()
    return {name: channels[..., edges[index] : edges[index + 1]] for index, name in enumerate(of_pixels + of_cells)}


@dataclass(frozen=True)
class ForestOutputs:
    """What the network says of one forest, in physical units."""

    grid: np.ndarray  # (pixels,): their positions
    outputs: np.ndarray  # (cells, OUTPUT_COUNT + LATENT_SIZE)

    @property
    def cell_positions(self) -> np.ndarray:
        return self.grid[::FOLD]

    @cached_property
    def lyid(self) -> np.ndarray:
        """For each pixel, the probability that a component is centred within LYID_REACH_KMS."""
        return expit(self._named["lyid_logit"])

    @cached_property
    def z_loc_kms(self) -> np.ndarray:
        """For each pixel, the offset from it to the nearest component's centre."""
        return self._named["z_loc"] * PARAMETER_UNITS[POSITION]

    @cached_property
    def votes(self) -> np.ndarray:
        """The expected number of centres in each pixel: every pixel's LyID, moved to where its z_loc points."""
        target = np.rint(np.arange(self.grid.size) + self.z_loc_kms / PIXEL_KMS).astype(int).clip(0, self.grid.size - 1)
        return np.bincount(target, self.lyid, self.grid.size) * PIXEL_KMS / (2 * LYID_REACH_KMS)

    def probability(self, position: np.ndarray) -> np.ndarray:
        """The probability of a centre within NEAR_KMS of each position: the votes there, up to 1."""
        edges = [position - NEAR_KMS, position + NEAR_KMS]
        up_to_start, up_to_end = np.interp(edges, self.grid + PIXEL_KMS / 2, self.votes.cumsum())
        return np.minimum(up_to_end - up_to_start, 1)

    def pixel_at(self, position: np.ndarray) -> np.ndarray:
        return np.rint((position - self.grid[0]) / PIXEL_KMS).astype(int).clip(0, self.grid.size - 1)

    def components_at(self, pixel: np.ndarray) -> np.ndarray:
        """The (pixels, 3) components that these pixels point to."""
        components = self._columns(PARAMETERS, pixel) * PARAMETER_UNITS + PARAMETER_ZEROS
        components[:, POSITION] += self.grid[pixel]
        return components

    def noise_errors(self, pixel: np.ndarray) -> np.ndarray:
        """The network's own (pixels, 3) estimate of what noise and blending do to those components."""
        return np.exp(self._columns(PARAMETER_ERRORS, pixel // FOLD)) * PARAMETER_UNITS

    def dropout_errors(self, pixel: np.ndarray, weights: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
        """Their (pixels, 3) scatter under Monte Carlo dropout, given the network's `weights`.

        Only the linear head follows the dropout, so only it is run again.
        """
        head_kernel, _head_bias = weights[-2:]
        latent = latent_of(self.outputs)[pixel // FOLD]
        kept = rng.random((DROPOUT_SAMPLES, *latent.shape)) >= DROPOUT_RATE
        samples = latent * kept / (1 - DROPOUT_RATE) @ head_kernel
        named = split_outputs(samples.reshape(DROPOUT_SAMPLES, pixel.size, OUTPUT_COUNT))
        scatter = [named[name][:, np.arange(pixel.size), pixel % FOLD].std(axis=0) for name in PARAMETERS]
        return np.column_stack(scatter) * PARAMETER_UNITS

    def continuum_correction(self) -> tuple[np.ndarray, np.ndarray]:
        """For each cell, ln(true continuum / the one that was used), and its error."""
        correction, log_error = self._named["log_continuum"], self._named["log_continuum_error"]
        return correction * LOG_CONTINUUM_UNIT, np.exp(log_error) * LOG_CONTINUUM_UNIT

    @cached_property
    def _named(self) -> dict[str, np.ndarray]:
        return {name: values.ravel() for name, values in split_outputs(self.outputs).items()}

    def _columns(self, names: tuple[str, ...], index: np.ndarray) -> np.ndarray:
        return np.column_stack([self._named[name][index] for name in names])


def encode_targets(position: np.ndarray, components: np.ndarray, continuum_ratio: np.ndarray) -> np.ndarray:
    """The (cells, Targets, FOLD) targets for a forest at these positions, from its true components in order.

    `continuum_ratio` is the true continuum over the one given to `encode_inputs`, on the forest's own pixels.
    """
    grid = grid_positions(position)
    components = np.concatenate((components, [[np.inf, 0, 0]]))  # so that even an empty forest has a nearest one
    nearest = components[records.nearest(components[:, POSITION], grid)]
    nearest[:, POSITION] -= grid
    lyid = np.abs(nearest[:, POSITION]) < LYID_REACH_KMS
    scaled = np.where(lyid[:, None], nearest - PARAMETER_ZEROS, 0) / PARAMETER_UNITS
    inside = (grid > position[0]) & (grid < position[-1])
    log_continuum = np.interp(grid, position, np.log(continuum_ratio)) / LOG_CONTINUUM_UNIT
    targets = Targets(inside, lyid & inside, scaled[:, POSITION], scaled[:, LOG_NHI], scaled[:, LN_B], log_continuum)
    return np.reshape(targets, (len(targets), -1, FOLD)).transpose(1, 0, 2)


def build(filters: int = 48) -> Any:
    """Dilated convolutions, which give every window's outputs in one pass over any multiple of the widest dilation."""
    import keras
    from keras import layers

    from qsoscan.networks.layers import Convolution, head, sliding_window

    cells = keras.Input((1, None, INPUT_COUNT))
    features = sliding_window(cells, filters, DILATIONS)
    latent = Convolution(LATENT_SIZE, 1, relu=False, dtype="float32")(features)
    outputs = head(layers.Dropout(DROPOUT_RATE, dtype="float32")(latent), OUTPUT_COUNT)
    return keras.Model(cells, layers.Concatenate(dtype="float32")([outputs, latent]))


# The reference spectrum is too coarse for this network, which has a short forest of its own. Stored cards depend on
# its numbers. These are the offset and b in km/s, and the central optical depth, of a lone line, a blend, a saturated
# line and a weak one.
_REFERENCE_LINES = ((300, 22, 0.7), (700, 20, 1.5), (750, 26, 0.5), (1200, 30, 9.0), (1700, 18, 0.2))
_REFERENCE_POSITION = C_KMS * np.log1p(2.6) + np.arange(0, 2000, 4.0)


def _reference_inputs() -> np.ndarray:
    offset = _REFERENCE_POSITION - _REFERENCE_POSITION[0]
    tau = np.sum([depth * np.exp(-(((offset - centre) / b) ** 2)) for centre, b, depth in _REFERENCE_LINES], axis=0)
    error = np.geomspace(0.2, 0.004, offset.size)  # for a continuum of 2, so it ends past MAX_TRAINED_SNR
    flux, weight = 2.04 * np.exp(-tau) + error * reference_noise(offset.size), (np.abs(offset - 950) > 10) / error**2
    return encode_inputs(_REFERENCE_POSITION, flux, weight, 2.0, lsf_sigma_kms=2.8)[None, None]


def _reference_results(outputs: np.ndarray) -> dict[str, np.ndarray]:
    said = ForestOutputs(grid_positions(_REFERENCE_POSITION), outputs[0, 0])
    near_lines = np.add.outer([centre for centre, _, _ in _REFERENCE_LINES], [-5, 0, 2.5, 7.5]).ravel()
    pixel = said.pixel_at(_REFERENCE_POSITION[0] + near_lines)
    components, errors = said.components_at(pixel), said.noise_errors(pixel)
    correction, correction_err = (values[pixel // FOLD] for values in said.continuum_correction())
    return {
        "lyid": said.lyid[pixel],
        "z_loc_kms": components[:, POSITION] - said.grid[pixel],
        "log_nhi_over_13": components[:, LOG_NHI] - 13,
        "b_kms": np.exp(components[:, LN_B]),
        "z_loc_err_kms": errors[:, POSITION],
        "log_nhi_err": errors[:, LOG_NHI],
        "ln_b_err": errors[:, LN_B],
        "continuum_correction_percent": 100 * correction,
        "continuum_correction_err_percent": 100 * correction_err,
        "mean_latent": latent_of(said.outputs)[pixel // FOLD].mean(axis=0),
    }


CONTRACT = Contract(
    "forest",
    f"windows of {WINDOW_PIXELS} pixels of {PIXEL_KMS} km/s, in cells of {FOLD}",
    PIXEL_INPUTS + CELL_INPUTS,
    PIXEL_OUTPUTS + CELL_OUTPUTS,
    build=build,
    takes_one_sequence=True,
    reference_inputs=_reference_inputs,
    reference_results=_reference_results,
)
