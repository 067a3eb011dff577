"""The U-Net that finds narrow metal lines and BAL troughs in a normalised spectrum.

It works on cells of FOLD pixels, with a cell's pixels side by side as channels. Inputs are (cells, LINE_INPUTS) and
outputs (cells, FOLD * len(LINE_OUTPUTS)). The factors in `encode_inputs` only bring each input near the range of one.
"""

from typing import Any, NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.networks.buffers import writable_view
from qsoscan.networks.contract import Contract
from qsoscan.networks.grid import FOLD, GRID_DESCRIPTION, rest_pixel
from qsoscan.networks.reference import reference_spectrum
from qsoscan.networks.scaling import soft_sqrt

PIXEL_INPUTS = ("absorption", "snr")
CELL_INPUTS = ("lsf", "rest_wave", "blueward_of_civ", "curvature")
LINE_INPUTS = FOLD * len(PIXEL_INPUTS) + len(CELL_INPUTS)
# The channel at which each input starts.
ABSORPTION, SNR = range(0, FOLD * len(PIXEL_INPUTS), FOLD)
LSF, REST_WAVE, BLUEWARD_OF_CIV, CURVATURE = range(FOLD * len(PIXEL_INPUTS), LINE_INPUTS)

LINE_OUTPUTS = ("core_logit", "centre_offset", "log_half_width", "trough_logit")
# The channel at which each output starts.
CORE_LOGIT, CENTRE_OFFSET, LOG_HALF_WIDTH, TROUGH_LOGIT = range(0, FOLD * len(LINE_OUTPUTS), FOLD)

LINE_STRIDE_CELLS = 8  # the coarsest level's step
LINE_REACH_CELLS = 32  # the receptive field to either side, rounded up
CONTINUUM_MARGIN_CELLS = 2  # the curvature is taken over this many cells to either side
CIV_CELL = rest_pixel(1555.0) / FOLD  # just redward of the quasar's C IV, beyond which no C IV absorber can lie

TYPICAL_HALF_WIDTH_PIXELS = 2
# Bounds on what is decoded, so that a wild output cannot send a later stage outside its spectrum.
MAX_OFFSET_PIXELS = 8.0
MIN_HALF_WIDTH_PIXELS = 0.8
MAX_HALF_WIDTH_PIXELS = 20.0


@compiled
def encode_inputs(
    significance: np.ndarray,
    pixel_snr: np.ndarray,
    lsf_sigma_pixels: np.ndarray,
    continuum: np.ndarray,
    first_cell: int,
    inputs: np.ndarray,
) -> None:
    """Fill the (cells, LINE_INPUTS) `inputs` of one spectrum, which start at `first_cell` of the rest-frame grid.

    significance: (cells * FOLD,) each pixel's absorption, 1 - flux / continuum, over its error.
    pixel_snr: (cells * FOLD,) the continuum over the flux's error; zero where there are no data.
    lsf_sigma_pixels: (cells,) Gaussian sigma of the line spread.
    continuum: per cell, in any unit, with CONTINUUM_MARGIN_CELLS more at either end.
    """
    # All is float32, and scaled in long loops before it is dealt into cells, so that the roots are vectorised.
    cells = len(inputs)
    absorption, snr = np.empty((2, cells * FOLD), np.float32)
    for pixel in range(cells * FOLD):
        absorption[pixel] = np.float32(0.7) * soft_sqrt(significance[pixel])
        snr[pixel] = np.float32(0.6) * np.sqrt(np.sqrt(pixel_snr[pixel]))
    curvature = np.empty(cells, np.float32)  # where the continuum bends sharply it is least certain
    for cell in range(cells):
        sides = continuum[cell] + continuum[cell + 2 * CONTINUUM_MARGIN_CELLS]
        curvature[cell] = soft_sqrt(np.float32(20) * sides / continuum[cell + CONTINUUM_MARGIN_CELLS] - np.float32(40))
    for cell in range(cells):
        for pixel in range(FOLD):
            inputs[cell, ABSORPTION + pixel] = absorption[cell * FOLD + pixel]
        for pixel in range(FOLD):
            inputs[cell, SNR + pixel] = snr[cell * FOLD + pixel]
        cells_from_civ = np.float32(first_cell + cell) - np.float32(CIV_CELL)
        inputs[cell, LSF] = lsf_sigma_pixels[cell] - np.float32(1)
        inputs[cell, REST_WAVE] = cells_from_civ / np.float32(300)
        inputs[cell, BLUEWARD_OF_CIV] = cells_from_civ < 0
        inputs[cell, CURVATURE] = curvature[cell]


@compiled
def _output(outputs: np.ndarray, first_channel: int, pixel: int) -> float:
    # Unsigned, so that numba adds no check for negative indices.
    place, fold = np.uint64(pixel), np.uint64(FOLD)
    return outputs[place // fold, np.uint64(first_channel) + place % fold]


@compiled
def core_logit(outputs: np.ndarray, pixel: int) -> float:
    """The log odds that a pixel lies in the core of a narrow absorption line."""
    return _output(outputs, CORE_LOGIT, pixel)


@compiled
def line_centre(outputs: np.ndarray, pixel: int) -> float:
    """The position of the line in whose core a pixel lies. Pixel i spans the positions i to i + 1."""
    return pixel + 0.5 + min(max(_output(outputs, CENTRE_OFFSET, pixel), -MAX_OFFSET_PIXELS), MAX_OFFSET_PIXELS)


@compiled
def line_half_width(outputs: np.ndarray, pixel: int) -> float:
    """Half of the 5-95% interval, in pixels and as observed, of the line in whose core a pixel lies."""
    half_width = TYPICAL_HALF_WIDTH_PIXELS * np.exp(_output(outputs, LOG_HALF_WIDTH, pixel))
    return min(max(half_width, MIN_HALF_WIDTH_PIXELS), MAX_HALF_WIDTH_PIXELS)


@compiled
def encode_line_shape(pixel: int, centre: float, half_width: float) -> tuple[float, float]:
    """The `centre_offset` and `log_half_width` that a pixel in a line's core is trained to give."""
    return centre - pixel - 0.5, np.log(half_width / TYPICAL_HALF_WIDTH_PIXELS)


@compiled
def trough_logit(outputs: np.ndarray, pixel: int) -> float:
    """The log odds that a pixel lies in a BAL trough."""
    return _output(outputs, TROUGH_LOGIT, pixel)


def trough_logits(outputs: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`trough_logit` of the pixels that hold these positions."""
    cell, pixel = np.divmod(positions.astype(np.int64), FOLD)
    return outputs[cell, TROUGH_LOGIT + pixel]


def set_trough_logit(outputs: np.ndarray, start: int, stop: int, logit: float) -> None:
    """Overrule the network, in place, from pixel `start` up to `stop`."""
    cell, pixel = np.divmod(np.arange(start, stop), FOLD)
    writable_view(outputs)[cell, TROUGH_LOGIT + pixel] = logit


class RawOutputs(NamedTuple):
    """The outputs before decoding, each (..., cells, FOLD), as arrays or as Keras tensors."""

    core_logit: Any
    centre_offset: Any
    log_half_width: Any
    trough_logit: Any


def split_outputs(outputs: Any) -> RawOutputs:
    starts = CORE_LOGIT, CENTRE_OFFSET, LOG_HALF_WIDTH, TROUGH_LOGIT
    return RawOutputs(*(outputs[..., start : start + FOLD] for start in starts))


def build(filters: int = 16, deep_filters: int = 16, fine_layers: int = 1) -> Any:
    """A U-Net of three levels, over any whole number of LINE_STRIDE_CELLS. The finest level costs the most."""
    import keras

    from qsoscan.networks.layers import Convolution, down, head, refine, up

    cells = keras.Input((1, None, LINE_INPUTS))
    fine = refine(Convolution(filters, 3)(cells), fine_layers // 2)
    middle = refine(down(fine, deep_filters, 2))
    coarse = refine(down(middle, deep_filters, 4), 2)
    middle = refine(middle + up(coarse, deep_filters, 4))
    fine = refine(fine + up(middle, filters, 2), fine_layers - fine_layers // 2)
    return keras.Model(cells, head(fine, FOLD * len(LINE_OUTPUTS)))


def _reference_inputs() -> np.ndarray:
    """Rest 1420-1575 Angstrom of the reference spectrum: a C IV doublet, a trough and the C IV emission line."""
    spectrum, first, cells = reference_spectrum(), 416, 96
    pixels = slice(first * FOLD, (first + cells) * FOLD)
    continuum, root_weight = spectrum.continuum[0].repeat(FOLD)[pixels], np.sqrt(spectrum.weight[0, pixels])
    inputs = np.empty((cells, LINE_INPUTS), np.float32)
    encode_inputs(
        (continuum - spectrum.flux[0, pixels]) * root_weight,
        continuum * root_weight,
        np.linspace(0.8, 1.8, cells, dtype=np.float32),
        spectrum.continuum[0, first - CONTINUUM_MARGIN_CELLS : first + cells + CONTINUUM_MARGIN_CELLS],
        first,
        inputs,
    )
    return inputs[None, None]


def _reference_results(batch_outputs: np.ndarray) -> dict[str, np.ndarray]:
    outputs = np.array(batch_outputs[0, 0], np.float32)
    outputs.flags.writeable = False  # as in the search, so that the same compiled code serves
    pixels = range(0, len(outputs) * FOLD, 2 * FOLD + 1)  # a step that visits every place in a cell
    return {
        "core_logit": np.array([core_logit(outputs, pixel) for pixel in pixels]),
        "centre_offset_pixels": np.array([line_centre(outputs, pixel) - pixel for pixel in pixels]),
        "half_width_pixels": np.array([line_half_width(outputs, pixel) for pixel in pixels]),
        "trough_logit": trough_logits(outputs, np.array(pixels)),
    }


CONTRACT = Contract(
    "lines",
    GRID_DESCRIPTION,
    PIXEL_INPUTS + CELL_INPUTS,
    LINE_OUTPUTS,
    build=build,
    takes_one_sequence=True,
    trained_behind=("continuum",),
    reference_inputs=_reference_inputs,
    reference_results=_reference_results,
)
