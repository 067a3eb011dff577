"""Where a fit lacks a component: a matched filter on its residuals, over all the transitions of a cloud at once."""

from typing import NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.physics.species import HYDROGEN, OFFSET_KMS, OTHER, SPECIES_OF, TAU_KMS, lines_of
from qsoscan.search.components.region import NO_OWNER, Region, make_components
from qsoscan.search.components.solution import CLOUD_CHI2, COLUMN_CHI2, NONMETAL_CHI2, Solution, expected_ln_b

# Clouds are tried with these multiples of the usual b, and unrelated lines with these.
CLOUD_B_FACTORS, UNRELATED_B_FACTORS = np.array([0.6, 1.4, 3.5]), np.array([0.3, 0.8, 1.8])
# Trials are this share of a line's observed width apart.
TRIAL_SPACING = 0.6
# The filter holds the other components, so in a blend it understates a gain. Those this far short are proposed too.
MAX_SHORTFALL_CHI2 = 6.0
MAX_PROPOSALS = 24
# A line that shows at this significance supports its cloud,
SUPPORTING_SIGMA = 2.0
# and a transition with this share of the information of its ion's best would contradict a false one.
CHECKING_SHARE = 0.08
# A cloud with no such support or check may be any line. It is proposed only this many widths from a known cloud.
MAX_UNSUPPORTED_WIDTHS = 3.0
# The linear estimate fails for a deep line, which starts with no more than this central optical depth.
MAX_STARTING_DEPTH = 4.0
# The filter is a quartic, whose half-width is this multiple of the b of a Gaussian of the same variance.
QUARTIC_PER_B = 1.87


class Proposal(NamedTuple):
    gain: float  # the expected fall in chi-squared, less the penalty
    components: np.ndarray
    centres: np.ndarray  # the positions of the lines that call for it
    width_kms: float  # their b, with the line spread


class Trials(NamedTuple):
    """The places at which one gas, or an unrelated line, is tried."""

    owner: int
    species: np.ndarray
    transitions: np.ndarray  # those of its species that the region covers
    sigma_kms: float
    position: np.ndarray  # (trials,), for a new cloud
    b_kms: np.ndarray  # (trials,)
    held_clouds: np.ndarray | None


def lay_out_trials(region: Region) -> list[Trials]:
    """Those of each gas, and then those of unrelated lines."""
    laid, sigma_kms = [], float(region.sightline.sigma_kms[region.pixel].mean())

    def grid(species: np.ndarray, factors: np.ndarray, ranges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        widths = factors * np.exp(expected_ln_b(region, species[:1]))
        steps = TRIAL_SPACING * np.sqrt(widths**2 + 2 * sigma_kms**2)
        parts = [(np.arange(low, high, step), b) for b, step in zip(widths, steps, strict=True) for low, high in ranges]
        return np.concatenate([one for one, _ in parts]), np.repeat(
            [b for _, b in parts], [one.size for one, _ in parts]
        )

    for gas in region.gases:
        span = np.array([[gas.low, gas.high if gas.clouds is None else gas.low]])
        places = grid(gas.species, CLOUD_B_FACTORS, span)
        laid.append(Trials(gas.owner, gas.species, region.transitions_of(gas), sigma_kms, *places, gas.clouds))
    other = np.array([OTHER])
    places = grid(other, UNRELATED_B_FACTORS, region.edges.reshape(-1, 2))
    return [*laid, Trials(NO_OWNER, other, lines_of(other)[1], sigma_kms, *places, None)]


def propose(solution: Solution, laid: list[Trials]) -> list[Proposal]:
    """Additions to the solution, best first. Each is the best explanation of its own pixels, so none overlap."""
    pixels, pixel, model = solution.region.sightline.pixels, solution.region.pixel, solution.fit.model
    weighted = pixels.weight[pixel] * model
    residuals = pixels.position[pixel], weighted * (model - pixels.flux[pixel]), weighted * model
    found = [one for trials in laid if trials.transitions.size for one in _best_trials(solution, trials, residuals)]
    found.sort(key=lambda one: -one.gain)
    if len(found) < 2:
        return found
    rank = np.repeat(np.arange(len(found)), [one.centres.size for one in found])
    centre, width = np.concatenate([one.centres for one in found]), np.array([one.width_kms for one in found])[rank]
    is_outdone = (np.abs(centre[:, None] - centre) < width[:, None] + width) & (rank[:, None] > rank)
    outdone = set(rank[is_outdone.any(axis=1)].tolist())
    return [one for index, one in enumerate(found) if index not in outdone]


def _best_trials(
    solution: Solution, trials: Trials, residuals: tuple[np.ndarray, np.ndarray, np.ndarray]
) -> list[Proposal]:
    """The peaks among the new clouds, and the known clouds that lack some species."""
    own = solution.components[solution.components["owner"] == (trials.owner if trials.owner != NO_OWNER else -2)]
    clouds = own if trials.held_clouds is None else trials.held_clouds
    known, first = np.unique(clouds["position"], return_index=True)
    position, b_kms = np.append(known, trials.position), np.append(np.exp(clouds["ln_b"][first]), trials.b_kms)
    width = np.sqrt(b_kms**2 + 2 * trials.sigma_kms**2)
    signal, information = _match_lines(*residuals, position, width, OFFSET_KMS[trials.transitions])

    # A species' column is the least-squares fit of its thin lines.
    is_of = (SPECIES_OF[trials.transitions, None] == trials.species).argmax(axis=1)
    strength = TAU_KMS[trials.transitions, None] * (is_of[:, None] == np.arange(trials.species.size))
    total_signal, total_information = np.maximum(signal @ strength, 0), information @ strength**2 + 1e-60
    gains = total_signal**2 / total_information - COLUMN_CHI2
    is_present = (own["position"][:, None] == known).T @ (own["species"][:, None] == trials.species)
    gains[: known.size][is_present] = 0
    gain = np.maximum(gains, 0).sum(axis=1)
    gain[known.size :] -= CLOUD_CHI2 + NONMETAL_CHI2 * (trials.species[0] >= HYDROGEN)
    is_peak = (gain >= np.append(gain[1:], -np.inf)) & (gain > np.append(-np.inf, gain[:-1]))
    is_peak[: known.size] = True
    peaks = np.flatnonzero(is_peak & (gain > -MAX_SHORTFALL_CHI2) & (gains.max(axis=1) > 0))

    proposals = []
    for trial in peaks[np.argsort(-gain[peaks])[:MAX_PROPOSALS]]:
        sigma, wanted = signal[trial] / np.sqrt(information[trial] + 1e-30), gains[trial] > 0
        best = np.argmax(sigma * wanted[is_of])
        shows = (sigma >= min(SUPPORTING_SIGMA, sigma[best])) & wanted[is_of]
        if trial >= known.size and shows.sum() < 2 and trials.transitions.size > 1:
            checks = information[trial] * strength[:, is_of[best]] ** 2
            is_near = (np.abs(known - position[trial]) < MAX_UNSUPPORTED_WIDTHS * width[trial]).any()
            if not is_near and checks.sum() < (1 + CHECKING_SHARE) * checks[best]:
                continue
        column = total_signal[trial, wanted] / total_information[trial, wanted]
        most = MAX_STARTING_DEPTH * np.sqrt(np.pi) * b_kms[trial] / strength.max(axis=0)[wanted]
        log_n, ln_b = np.log10(np.minimum(column, most)), np.log(b_kms[trial])
        components = make_components(trials.owner, trials.species[wanted], position[trial], log_n, ln_b)
        centres = position[trial] + OFFSET_KMS[trials.transitions[shows]]
        proposals.append(Proposal(gain[trial], components, centres, width[trial]))
    return proposals


@compiled
def _match_lines(
    position: np.ndarray,
    weighted_deficit: np.ndarray,
    weight: np.ndarray,
    centres: np.ndarray,
    widths_kms: np.ndarray,
    offsets_kms: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Two (centres, offsets) sums for a thin line at each place. Their ratio is its integrated optical depth."""
    signal, information = np.zeros((centres.size, offsets_kms.size)), np.zeros((centres.size, offsets_kms.size))
    for trial in range(centres.size):
        reach = QUARTIC_PER_B * widths_kms[trial]
        for line in range(offsets_kms.size):
            centre, first, second = centres[trial] + offsets_kms[line], 0.0, 0.0
            pixel = np.searchsorted(position, centre - reach)
            while pixel < position.size and position[pixel] < centre + reach:
                profile = (1 - ((position[pixel] - centre) / reach) ** 2) ** 2 * 15 / (16 * reach)
                first += profile * weighted_deficit[pixel]
                second += profile**2 * weight[pixel]
                pixel += 1
            signal[trial, line], information[trial, line] = first, second
    return signal, information
