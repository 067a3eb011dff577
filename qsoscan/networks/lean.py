"""The networks that `run` uses.

Spectra are images one pixel high: TensorFlow fuses convolution, bias and activation only in two dimensions.
"""

from typing import Any

import keras
from keras import layers, ops

from qsoscan.networks import layout

MAX_PLAIN_DILATION = 4  # for a fixed length, a dilated kernel is quicker than rows this short


class Convolution(layers.Layer):
    """A convolution along the spectrum whose kernel is stored as a matrix, which the Muon optimizer needs."""

    def __init__(self, filters: int, size: int, stride: int = 1, relu: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters, self.size, self.stride, self.relu, self.dilation = filters, size, stride, relu, 1

    def build(self, input_shape: tuple[int, ...]) -> None:
        shape = (self.size * input_shape[-1], self.filters)
        self.kernel = self.add_weight(name="kernel", shape=shape, initializer=_small_weights())
        self.bias = self.add_weight(name="bias", shape=(self.filters,), initializer="zeros")

    def call(self, features: Any) -> Any:
        kernel = ops.reshape(self.kernel, (1, self.size, -1, self.filters))
        features = ops.add(
            ops.conv(features, kernel, (1, self.stride), "same", dilation_rate=(1, self.dilation)), self.bias
        )
        return ops.relu(features) if self.relu else features


class DilatedConvolution(Convolution):
    """Three taps, `dilation` apart. The spectrum is wrapped into rows of that length, and convolved down them."""

    def __init__(self, filters: int, dilation: int, **kwargs: Any) -> None:
        super().__init__(filters, 3, **kwargs)
        self.dilation = dilation

    def call(self, features: Any) -> Any:
        if self.dilation <= MAX_PLAIN_DILATION and features.shape[-2]:
            return super().call(features)
        count, channels = ops.shape(features)[0], features.shape[-1]
        wrapped = ops.reshape(features, (count, -1, self.dilation, channels))
        kernel = ops.reshape(self.kernel, (self.size, 1, channels, self.filters))
        convolved = ops.relu(ops.add(ops.conv(wrapped, kernel, 1, "same"), self.bias))
        return ops.reshape(convolved, (count, 1, -1, self.filters))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[:-1], self.filters)


class PositionBias(layers.Layer):
    """A learned offset for each place on the rest-frame grid."""

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.bias = self.add_weight(name="position", shape=input_shape[1:], initializer="zeros")

    def call(self, features: Any) -> Any:
        return features + self.bias


def _small_weights() -> Any:
    return keras.initializers.VarianceScaling(0.7)


def _refine(features: Any, times: int = 1) -> Any:
    for _ in range(times):
        features = features + Convolution(features.shape[-1], 3)(features)
    return features


def _down(features: Any, filters: int, factor: int) -> Any:
    return Convolution(filters, factor, stride=factor, relu=False)(features)


def _up(features: Any, filters: int, factor: int) -> Any:
    unfolded = Convolution(filters * factor, 1, relu=False)(features)
    return layers.Reshape((1, -1, filters))(unfolded)


def _head(features: Any, outputs: int) -> Any:
    return Convolution(outputs, 1, relu=False, name="head", dtype="float32")(features)


def build_continuum(
    filters: int = 32, deep_filters: int = 48, latent: int = 96, fold: int = 8, last_layers: int = 1
) -> keras.Model:
    """A convolutional autoencoder. Its bottleneck holds the quasar's type, and its skips the local shape."""
    cells = keras.Input((layout.CELLS, len(layout.CONTINUUM_INPUTS)))
    folded = layers.Reshape((1, layout.CELLS // fold, -1))(cells)
    fine = _refine(PositionBias()(Convolution(filters, 3, relu=False)(folded)))
    middle = _refine(_down(fine, filters, 2))
    coarse = _refine(_down(middle, deep_filters, 4))
    code = layers.Dense(latent, activation="relu")(layers.Flatten()(coarse))
    decoded = layers.Dense(coarse.shape[-2] * deep_filters, kernel_initializer=_small_weights())(code)
    coarse = _refine(coarse + layers.Reshape(coarse.shape[1:])(decoded))
    middle = _refine(middle + _up(coarse, filters, 4))
    fine = _refine(fine + _up(middle, filters, 2), last_layers)
    outputs = _head(fine, fold * len(layout.CONTINUUM_OUTPUTS))
    return keras.Model(cells, layers.Reshape((layout.CELLS, -1), dtype="float32")(outputs))


def build_lines(filters: int = 16, deep_filters: int = 16, fine_layers: int = 1) -> keras.Model:
    """A U-Net of three levels, over any whole number of LINE_STRIDE_CELLS. The finest level costs the most."""
    cells = keras.Input((1, None, layout.LINE_INPUTS))
    fine = _refine(Convolution(filters, 3)(cells), fine_layers // 2)
    middle = _refine(_down(fine, deep_filters, 2))
    coarse = _refine(_down(middle, deep_filters, 4), 2)
    middle = _refine(middle + _up(coarse, deep_filters, 4))
    fine = _refine(fine + _up(middle, filters, 2), fine_layers - fine_layers // 2)
    return keras.Model(cells, _head(fine, layout.FOLD * len(layout.LINE_OUTPUTS)))


def _sliding_window(inputs: Any, filters: int, dilations: tuple[int, ...]) -> Any:
    """Features of the window about each place, for all places at once: dilation stands in for pooling's strides."""
    features = Convolution(filters, 3)(inputs)
    for dilation in dilations:
        features = features + DilatedConvolution(filters, dilation)(features)
    return features


def build_dlas(filters: int = 32) -> keras.Model:
    steps = keras.Input((1, layout.DLA_STEPS, layout.DLA_INPUTS))
    return keras.Model(steps, _head(_sliding_window(steps, filters, (1, 2, 4, 8, 1)), len(layout.DLA_OUTPUTS)))


def build_forest(filters: int = 48) -> keras.Model:
    """Gives FOREST_OUTPUTS and then the latent layer, for any multiple of the widest dilation in cells."""
    cells = keras.Input((1, None, layout.FOREST_INPUTS))
    features = _sliding_window(cells, filters, layout.FOREST_DILATIONS)
    latent = Convolution(layout.FOREST_LATENT, 1, relu=False, dtype="float32")(features)
    outputs = _head(layers.Dropout(layout.FOREST_DROPOUT, dtype="float32")(latent), layout.FOREST_OUTPUTS)
    return keras.Model(cells, layers.Concatenate(dtype="float32")([outputs, latent]))


def _perceptron(inputs: int, width: int, depth: int, outputs: int) -> keras.Model:
    features = keras.Input((inputs,))
    hidden = layers.Dense(width, activation="relu")(features)
    for _ in range(depth - 1):
        hidden = hidden + layers.Dense(width, activation="relu")(hidden)
    return keras.Model(features, layers.Dense(outputs, name="head", dtype="float32")(hidden))


def build_screen(width: int = 64, depth: int = 2) -> keras.Model:
    """Scores each guess at what a candidate line is, from the spectrum where that system's other lines fall."""
    return _perceptron(layout.SCREEN_INPUTS, width, depth, layout.SCREEN_OUTPUTS)


def build_judge(width: int = 160, depth: int = 4) -> keras.Model:
    """Decides on each system that passed the screen, and on each of its lines, knowing of their rivals."""
    return _perceptron(layout.JUDGE_INPUTS, width, depth, layout.JUDGE_OUTPUTS)
