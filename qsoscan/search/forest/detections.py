"""Running the forest network, and picking the pixels at which it finds components."""

import numpy as np
from scipy.ndimage import gaussian_filter1d, label, minimum_position

from qsoscan.networks.forest import PIXEL_KMS, ForestOutputs, encode_inputs, grid_positions, latent_of
from qsoscan.search.config import ForestConfig
from qsoscan.search.forest.pixels import MAX_LSF_SIGMA_KMS, Forest
from qsoscan.search.inference import Networks

# The Gaussian sigma that gathers one line's votes into one peak. A wider one would merge the peaks of a blend.
VOTE_SMOOTHING_KMS = 3.5
# Of peaks closer than this, which is less than a hydrogen line's b, only the highest counts.
MIN_SEPARATION_KMS = 15.0


def run_network(
    networks: Networks, forest: Forest, continuum: np.ndarray | float, config: ForestConfig
) -> ForestOutputs:
    """What the network says of a forest, once that is divided by a `continuum` on its own pixels."""
    lsf_sigma_kms = min(forest.lsf_sigma_kms, MAX_LSF_SIGMA_KMS)
    inputs = encode_inputs(
        forest.position, forest.flux, forest.weight, continuum, lsf_sigma_kms, config.max_network_snr
    )
    return ForestOutputs(grid_positions(forest.position), networks.infer("forest", inputs))


def detect_by_votes(outputs: ForestOutputs, min_probability: float) -> np.ndarray:
    """The network's pixels at which votes gather. This parts blends, and keeps a line whose LyID is spread thin."""
    from scipy.signal import find_peaks  # slow to import, and most runs have no echelle spectrum

    density = gaussian_filter1d(outputs.votes, VOTE_SMOOTHING_KMS / PIXEL_KMS)
    peaks, _ = find_peaks(density, distance=MIN_SEPARATION_KMS / PIXEL_KMS)
    return peaks[outputs.probability(outputs.grid[peaks]) > min_probability]


def detect_by_runs(outputs: ForestOutputs, min_lyid: float) -> np.ndarray:
    """The paper's rule, which `evaluate` scores too: in each run of pixels of high LyID, the one of least |z_loc|."""
    runs, count = label(outputs.lyid > min_lyid)
    return np.array(minimum_position(np.abs(outputs.z_loc_kms), runs, np.arange(1, count + 1)), int).reshape(-1)


def latent_distance(networks: Networks, forest: Forest, outputs: ForestOutputs) -> float:
    """How unlike the training mocks a forest is: the Mahalanobis distance of its mean latent vector, per dimension."""
    training = networks.stored["forest"].card["latent"]
    seen = np.interp(outputs.cell_positions, forest.position, forest.weight > 0, 0, 0) > 0
    departure = latent_of(outputs.outputs)[seen].mean(axis=0, dtype=np.float64) - training["mean"]
    return float(np.sqrt(departure @ np.linalg.solve(training["covariance"], departure) / departure.size))
