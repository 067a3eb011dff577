"""What the screen and the judge share in training: the trial redshifts of mocks, and the truth about them."""

from typing import Any, NamedTuple

import numpy as np
from keras import ops
from scipy.special import expit

from qsoscan.evaluation.matching import MIN_REAL_SNR, within_strict_tolerance
from qsoscan.mocks.sightlines import MIN_LINE_SNR, Mocks
from qsoscan.physics.atomic import C_KMS
from qsoscan.physics.ions import SAME_ION, TRANSITIONS
from qsoscan.records import nearest_in_group
from qsoscan.search.config import DEFAULT_CONFIG
from qsoscan.search.inference import Networks
from qsoscan.search.metals.detect.candidates import find_candidates
from qsoscan.search.metals.detect.packed import PackedSpectra, pack_spectra
from qsoscan.search.metals.detect.zoomed import ZoomedSpectra, zoom_sharp_spectra
from qsoscan.search.metals.identify.trials import Trials, make_trials
from qsoscan.search.preprocess.a_band import hide_uncorrected_bands
from qsoscan.search.preprocess.resample import Gridded, to_grid
from qsoscan.spectra import pixel_edges
from qsoscan.training.normalised import mock_continua
from qsoscan.training.recipe import cross_entropy

# A line's label rises smoothly through MIN_LINE_SNR at this rate per unit of S/N. The soft edge spares the networks
# from guessing which side of the limit a line falls.
LABEL_STEEPNESS = 8
# A weak cloud may lie this far outside the 5-95% interval of its line.
OUTLYING_CLOUD_KMS = 60.0
# Nearly every system has a trace of every common ion. A sharp spectrum's are listed only if they can be measured.
MIN_SHARP_ION_SNR = 4.0


class SearchedMocks(NamedTuple):
    """Mocks that have been searched as far as their redshift trials."""

    mocks: Mocks
    gridded: Gridded
    packed: PackedSpectra
    zoomed: ZoomedSpectra
    unet_outputs: np.ndarray
    trials: Trials


def search_for_trials(networks: Networks, rng: np.random.Generator, mocks: Mocks) -> SearchedMocks:
    gridded, config = to_grid([mocks.spectra]), DEFAULT_CONFIG.metals
    hide_uncorrected_bands(gridded)
    continuum = mock_continua(networks, rng, mocks, gridded)
    packed = pack_spectra(gridded, continuum)
    zoomed, unet_outputs = zoom_sharp_spectra(gridded, continuum, packed), networks.infer("lines", packed.unet_inputs)
    trials = make_trials(packed, zoomed, find_candidates(packed, zoomed, unet_outputs, config), config)
    return SearchedMocks(mocks, gridded, packed, zoomed, unet_outputs, trials)


def true_snr(searched: SearchedMocks, row: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """At each of the (systems, transitions) positions, the S/N of a true line of that transition, or else zero."""
    mocks, gridded, packed = searched[:3]
    in_range = (centre >= packed.search_start[row, None]) & (centre < packed.search_stop[row, None])
    system, transition = np.nonzero(in_range)
    row = row[system]
    wave = gridded.observed_wave(row, centre[in_range] - packed.origin[row])
    lines = mocks.lines[mocks.lines["snr"] > 0]
    # A group is one transition in one spectrum.
    true_group = lines["row"] * len(TRANSITIONS) + lines["transition"]
    nearest = nearest_in_group(true_group, lines["wave"], row * len(TRANSITIONS) + transition, wave)
    found = np.flatnonzero(nearest >= 0)
    lines, wave, sharp = lines.take(nearest[found]), wave[found], gridded.is_sharp[row[found]]
    share = within_strict_tolerance(mocks, lines, wave).astype(float)
    share[sharp] = _share_of_cloud(mocks, lines.compress(sharp), wave[sharp])
    snr = np.zeros(centre.shape)
    snr[system[found], transition[found]] = share * lines["snr"]
    return snr


def drop_unmeasurable_ions(true_snr: np.ndarray, is_sharp: np.ndarray) -> np.ndarray:
    """In the systems of sharp spectra, zero the ions whose lines together are under MIN_SHARP_ION_SNR."""
    return true_snr * (~is_sharp[:, None] | (true_snr**2 @ SAME_ION > MIN_SHARP_ION_SNR**2))


def _share_of_cloud(mocks: Mocks, lines: np.ndarray, wave: np.ndarray) -> np.ndarray:
    """A sharp spectrum's clouds are judged one by one. One that is shallower than its line has less of its S/N."""
    margin = wave * OUTLYING_CLOUD_KMS / C_KMS
    is_near = (wave > lines["wave_min"] - margin) & (wave < lines["wave_max"] + margin)
    pixel = np.searchsorted(pixel_edges(mocks.spectra.wave)[1:-1], wave)
    # Against the flux that troughs and damping wings leave, which is the most that is seen on either side.
    beside = np.searchsorted(mocks.spectra.wave[:-1], [lines["wave_min"] - margin, lines["wave_max"] + margin])
    backdrop = mocks.transmission[lines["row"], beside].max(axis=0, initial=1e-3)
    depth = 1 - mocks.transmission[lines["row"], pixel] / backdrop
    return is_near * (depth * (lines["wave_max"] - lines["wave_min"]) / lines["ew_obs_interval"]).clip(0, 1)


def is_real(true_snr: np.ndarray, anchor: np.ndarray) -> np.ndarray:
    """A system is real if its anchor is the transition that it was taken for."""
    return true_snr[np.arange(anchor.size), anchor] > MIN_REAL_SNR


def is_present(true_snr: np.ndarray) -> np.ndarray:
    return expit(LABEL_STEEPNESS * (true_snr - MIN_LINE_SNR))


def total_loss(is_real: Any, system_logit: Any, line_loss: Any) -> Any:
    """Lines count only in real systems, so their odds are those given the system."""
    return 10 * ops.mean(cross_entropy(is_real, system_logit) + is_real * ops.sum(line_loss, axis=1))
