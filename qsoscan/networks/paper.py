"""The reference networks of Mangola et al. (2026). The defaults are its Tables 2 and 3."""

from collections.abc import Sequence
from itertools import accumulate

import keras
from keras import layers

from qsoscan.networks.layout import PAPER_REST_WAVE


def build_lines(
    base_size: int = 4, increments: Sequence[int] = (1, 0, 1), kernel_size: int = 5, dropout_rate: float = 0.0
) -> keras.Model:
    """The U-Net: (spectra, pixels, 1) normalised flux minus one, to two class logits per pixel."""

    def convolve_twice(features: keras.KerasTensor, filters: int) -> keras.KerasTensor:
        for _ in range(2):
            features = layers.Conv1D(filters, kernel_size, padding="same", activation="relu")(features)
        return features

    *levels, bottleneck = (2**power for power in accumulate(increments, initial=base_size))
    features = flux = keras.Input((None, 1))
    skips = []
    for filters in levels:
        skips.append(convolve_twice(features, filters))
        features = layers.Dropout(dropout_rate)(layers.MaxPooling1D(2)(skips[-1]))
    features = convolve_twice(features, bottleneck)
    for filters in reversed(levels):
        upsampled = layers.Conv1DTranspose(filters, 2, strides=2)(features)
        features = convolve_twice(layers.Concatenate()([upsampled, skips.pop()]), filters)
    return keras.Model(flux, layers.Conv1D(2, 1, dtype="float32")(features))


def build_continuum(
    sizes: Sequence[int] = (384, 384, 320, 256, 640),
    activations: Sequence[str] = ("elu", "elu", "relu", "relu", "relu"),
) -> keras.Model:
    """The dense autoencoder: flux to continuum, both in units of the flux at 1450 Angstrom."""
    features = flux = keras.Input((PAPER_REST_WAVE.size,))
    for size, activation in zip(sizes, activations, strict=True):
        features = layers.Dense(size, activation=activation)(features)
    return keras.Model(flux, layers.Dense(PAPER_REST_WAVE.size, dtype="float32")(features))
