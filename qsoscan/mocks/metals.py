"""Metal absorption systems: how many there are, their clouds, and the lines that they imprint."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qsoscan.jit import compiled
from qsoscan.physics.atomic import C_KMS, LYMAN_ALPHA, TAU_KMS_PER_COLUMN
from qsoscan.physics.ions import ION_OF, ION_TABLE, IONS, OSCILLATOR, REST_WAVE, TRANSITIONS, Phase, ion_of

MAX_CLOUDS = 14
STEP_KMS = 4.0
MIN_EW_REST = 0.03
# The weak systems that only sharp spectra show. For each leading transition: their number per unit redshift, and
# the range of their rest widths, over which the number above W falls as W to the power of WEAK_SLOPE.
WEAK_SYSTEMS = {"CIV_1548": (21.0, 0.0008, 0.3), "MgII_2796": (3.5, 0.002, 0.3)}
WEAK_SLOPE = -0.45

LINE = np.dtype(
    [("row", "i8"), ("system", "i8"), ("transition", "i8"), ("z", "f8"), ("wave", "f8"), ("wave_min", "f8"),
     ("wave_max", "f8"), ("ew_rest", "f8"), ("ew_obs_interval", "f8"), ("log_n", "f8"), ("snr", "f8")]
)  # fmt: skip
SYSTEM = np.dtype([("row", "i8"), ("z", "f8"), ("log_nhi", "f8"), ("ew_mgii", "f8"), ("ew_civ", "f8")])

# Mean and scatter of each ion's log column density, relative to the ion that leads its phase: Mg II or C IV.
# Ions draw their random numbers in this order.
LOG_ABUNDANCE = {
    "MgII": (0.0, 0.0), "FeII": (-0.42, 0.35), "MgI": (-1.85, 0.28), "AlII": (-1.15, 0.22), "SiII": (0.05, 0.25),
    "CII": (0.9, 0.25), "OI": (0.5, 0.5), "AlIII": (-1.35, 0.35), "SiIII": (0.2, 0.3), "SII": (-0.4, 0.2),
    "ZnII": (-2.9, 0.25), "NiII": (-1.6, 0.2), "MnII": (-2.6, 0.25), "CaII": (-2.7, 0.35), "NaI": (-3.3, 0.5),
    "CIV": (0.0, 0.0), "SiIV": (-0.95, 0.4), "NV": (-1.5, 0.4),
}  # fmt: skip
# The same for the Milky Way, relative to Ca II.
GALACTIC_LOG_ABUNDANCE = {"CaII": (0.0, 0.0), "NaI": (-0.1, 0.4)}
# The mean for the neutral core of a DLA, relative to magnesium. Ions that are not listed gain nothing from it.
NEUTRAL_LOG_ABUNDANCE = {
    "FeII": -0.4, "SiII": 0.0, "OI": 1.1, "CII": 0.8, "AlII": -1.3, "SII": -0.4, "ZnII": -2.85, "NiII": -1.6,
    "MnII": -2.6,
}  # fmt: skip
TYPICAL_B_KMS = {Phase.LOW: 7.5, Phase.HIGH: 14.0}
GALACTIC_B_KMS = 7.0
# What `_imprint` finds for each line, in km/s. As c ln(wave): its centre, and the 5% and 95% points of its apparent
# optical depth. Then its equivalent width, and the part of that which lies between those points.
CENTRE, LOW_EDGE, HIGH_EDGE, EW, INTERVAL_EW = range(5)


class Sampling(NamedTuple):
    """How finely lines are computed."""

    step_kms: float
    min_tau_kms: float  # a line of less integrated optical depth is left out


COARSE, FINE = Sampling(STEP_KMS, 0.5), Sampling(1.5, 0.05)


@dataclass(frozen=True)
class Phases:
    """Groups of clouds that share their kinematics. Arrays have one row per group."""

    row: np.ndarray
    system: np.ndarray
    z: np.ndarray
    velocity_kms: np.ndarray  # (groups, MAX_CLOUDS)
    b_kms: np.ndarray  # (groups, MAX_CLOUDS)
    columns: np.ndarray  # (groups, len(IONS), MAX_CLOUDS), cm^-2

    def take(self, groups: np.ndarray) -> "Phases":
        return Phases(*(values[groups] for values in vars(self).values()))


def draw_metals(rng: np.random.Generator, z_qso: np.ndarray) -> tuple[np.ndarray, list[Phases]]:
    """The systems along each sightline, as SYSTEM rows, and their gas."""
    mgii_row, mgii_z, mgii_ew = _draw_mgii(rng, z_qso)
    civ_row, civ_z, civ_ew = _draw_civ(rng, z_qso)
    near_row, near_z, near_ew = _draw_associated(rng, z_qso)
    count = mgii_z.size
    log_nhi = np.clip(
        19.45 + 1.25 * np.log10(mgii_ew) + 0.3 * (np.minimum(mgii_z, 4) - 2.5) + rng.normal(0, 0.8, count), 16, None
    )
    log_nhi = np.where(log_nhi > 20.8, 20.8 + 0.65 * (log_nhi - 20.8), log_nhi)  # the observed turnover
    halo_ew = np.minimum(0.5 * mgii_ew**0.6 * rng.lognormal(0, 0.65, count), 3.0) * _civ_evolution(mgii_z) ** 0.4

    systems = np.zeros(count + civ_z.size + near_z.size + z_qso.size, SYSTEM)
    intervening = count + civ_z.size
    galactic = intervening + near_z.size
    systems["row"] = np.concatenate((mgii_row, civ_row, near_row, np.arange(z_qso.size)))
    systems["z"] = np.concatenate((mgii_z, civ_z, near_z, rng.normal(0, 25 / C_KMS, z_qso.size)))
    systems["log_nhi"] = np.nan
    systems["log_nhi"][:count] = log_nhi
    systems["ew_mgii"][:count] = mgii_ew
    systems["ew_civ"][:galactic] = np.concatenate((halo_ew, civ_ew, near_ew))

    low = _draw_phases(rng, systems, np.arange(count), mgii_ew, "MgII_2796", _abundances(Phase.LOW))
    _add_neutral_core(rng, low, log_nhi)
    high_ew = systems["ew_civ"][:galactic]
    high = _draw_phases(rng, systems, np.arange(galactic), high_ew, "CIV_1548", _abundances(Phase.HIGH))
    high.velocity_kms[:count] += rng.normal(0, 1, (count, 1)) * (12 + 18 * mgii_ew[:, None])
    # Gas near a galaxy is less ionised, and gas near the quasar more.
    high.columns[:count, IONS.index("SiIV")] *= 2.5
    high.columns[intervening:, IONS.index("SiIV")] *= 0.5
    high.columns[intervening:, IONS.index("NV")] *= rng.lognormal(2.8, 0.7, (near_z.size, 1))
    galactic_ew = rng.lognormal(np.log(0.14), 0.5, z_qso.size)
    milky_way = _draw_phases(
        rng, systems, np.arange(galactic, systems.size), galactic_ew, "CaII_3934", GALACTIC_LOG_ABUNDANCE
    )
    return systems, [low, high, milky_way]


def draw_bare_lines(
    rng: np.random.Generator, row: np.ndarray, z: np.ndarray, ew_rest: np.ndarray, transition: str
) -> Phases:
    """Systems of a single ion, whose `transition` has the given equivalent width."""
    systems = np.zeros(z.size, SYSTEM)
    systems["row"], systems["z"] = row, z
    ion = transition.partition("_")[0]
    return _draw_phases(rng, systems, np.arange(z.size), ew_rest, transition, {ion: (0.0, 0.0)})


def draw_weak_systems(rng: np.random.Generator, z_qso: np.ndarray, first_system: int) -> list[Phases]:
    """The WEAK_SYSTEMS along each sightline. They are of one phase, and have no rows among the SYSTEMs."""
    phases = []
    for leader, (per_unit_z, weakest, strongest) in WEAK_SYSTEMS.items():
        z_min = np.maximum((1 + z_qso) * LYMAN_ALPHA / REST_WAVE[TRANSITIONS.index(leader)] - 1, 0.1)
        row, z = _scatter_along(rng, z_min, z_qso + 0.01, per_unit_z)
        if leader == "CIV_1548":  # weak systems thin out later than strong ones
            kept = rng.random(z.size) < 1.7 * _civ_evolution(z)
            row, z = row[kept], z[kept]
        systems = np.zeros(z.size, SYSTEM)
        systems["row"], systems["z"] = row, z
        ew_rest = rng.uniform(strongest**WEAK_SLOPE, weakest**WEAK_SLOPE, z.size) ** (1 / WEAK_SLOPE)
        weak = _draw_phases(rng, systems, np.arange(z.size), ew_rest, leader, _abundances(ion_of(leader).phase))
        weak.b_kms[:] *= rng.lognormal(-0.05, 0.4, (z.size, 1))
        weak.system[:] += first_system
        first_system += z.size
        phases.append(weak)
    return phases


def _abundances(phase: Phase) -> dict[str, tuple[float, float]]:
    return {ion: abundance for ion, abundance in LOG_ABUNDANCE.items() if ION_TABLE[ion].phase == phase}


def _poisson_rows(rng: np.random.Generator, mean: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(mean.size), rng.poisson(mean))


def _scatter_along(
    rng: np.random.Generator, z_min: np.ndarray, z_max: np.ndarray, per_unit_z: float
) -> tuple[np.ndarray, np.ndarray]:
    row = _poisson_rows(rng, per_unit_z * np.maximum(z_max - z_min, 0))
    return row, z_min[row] + rng.random(row.size) * (z_max - z_min)[row]


def _draw_mgii(rng: np.random.Generator, z_qso: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A strong and a weak exponential in equivalent width, after Nestor et al. (2005)."""
    strong_per_z, weak_per_z = 1.15, 1.2
    row, z = _scatter_along(rng, np.full(z_qso.size, 0.2), z_qso + 0.005, strong_per_z + weak_per_z)
    strong = rng.random(z.size) < strong_per_z / (strong_per_z + weak_per_z)
    scale = np.where(strong, np.interp(z, [0.2, 1.0, 1.8, 3.0, 5.0], [0.52, 0.7, 0.8, 0.72, 0.5]), 0.09)
    return row, z, np.minimum(MIN_EW_REST + rng.exponential(scale), 7.0)


def _civ_evolution(z: np.ndarray) -> np.ndarray:
    return np.interp(z, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0], [0.7, 1.0, 0.85, 0.55, 0.3, 0.15])


def _draw_civ(rng: np.random.Generator, z_qso: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Systems with no low ions. With those around Mg II, they follow Cooksey et al. (2013) when strong."""
    strong_per_z, weak_per_z = 2.6, 4.0
    z_min = np.maximum((1 + z_qso) * 0.62 - 1, 1.2)
    row, z = _scatter_along(rng, z_min, z_qso, strong_per_z + weak_per_z)
    # Some systems cluster within a few doublet separations of another.
    pairs = np.flatnonzero(rng.random(z.size) < 0.08)
    offset_kms = rng.choice([-1, 1], pairs.size) * rng.uniform(250, 1200, pairs.size)
    row, z = np.append(row, row[pairs]), np.append(z, z[pairs] + (1 + z[pairs]) * offset_kms / C_KMS)
    kept = rng.random(z.size) < _civ_evolution(z)
    row, z = row[kept], z[kept]
    strong = rng.random(z.size) < strong_per_z / (strong_per_z + weak_per_z)
    return row, z, MIN_EW_REST + rng.exponential(np.where(strong, 0.38, 0.07))


def _draw_associated(rng: np.random.Generator, z_qso: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The excess of highly ionised systems within a few thousand km/s of the quasar."""
    row = _poisson_rows(rng, rng.gamma(0.7, 0.6, z_qso.size))
    outflow_kms = rng.exponential(1500, row.size) + rng.normal(-200, 400, row.size)
    z = (1 + z_qso[row]) * np.exp(-outflow_kms / C_KMS) - 1
    return row, z, np.minimum(MIN_EW_REST + rng.exponential(0.45, row.size), 2.5)


def _draw_phases(
    rng: np.random.Generator,
    systems: np.ndarray,
    chosen: np.ndarray,
    ew_rest: np.ndarray,
    leader: str,
    abundances: dict[str, tuple[float, float]],
) -> Phases:
    """Clouds whose transition `leader` has the given equivalent widths."""
    transition = TRANSITIONS.index(leader)
    b_kms = GALACTIC_B_KMS if ion_of(leader).galactic else TYPICAL_B_KMS[ion_of(leader).phase]
    count, shape = chosen.size, (chosen.size, MAX_CLOUDS)
    ew_kms = ew_rest / REST_WAVE[transition] * C_KMS
    # Strong lines are saturated, so they grow by adding clouds over a wider range of velocity.
    clouds = np.minimum(1 + rng.poisson(ew_kms / (2.4 * b_kms)) + ew_kms // (9 * b_kms), MAX_CLOUDS)
    present = np.arange(MAX_CLOUDS) < clouds[:, None]
    spread_kms = np.minimum((12 + 0.46 * ew_kms) * rng.lognormal(0, 0.33, count), 350)
    velocity = np.clip(rng.normal(size=shape), -2.1, 2.1) * spread_kms[:, None]
    b = np.clip(rng.lognormal(np.log(b_kms), 0.35, shape), 4, None) * np.maximum(ew_kms / 200, 1)[:, None]
    weight = present * rng.lognormal(0, 1.0, shape) * np.exp(-0.4 * (velocity / spread_kms[:, None]) ** 2)
    velocity -= (velocity * weight**0.3).sum(axis=1, keepdims=True) / (weight**0.3).sum(axis=1, keepdims=True)
    weight /= weight.sum(axis=1, keepdims=True)
    tau_kms = _depth_for_width(velocity, b, weight, ew_kms)
    leading = weight * (tau_kms / (TAU_KMS_PER_COLUMN * OSCILLATOR[transition] * REST_WAVE[transition]))[:, None]

    columns = np.zeros((count, len(IONS), MAX_CLOUDS))
    for ion, (mean, scatter) in abundances.items():
        log_ratio = mean + scatter * (rng.normal(size=(count, 1)) + 0.6 * rng.normal(size=shape))
        columns[:, IONS.index(ion)] = leading * 10**log_ratio
    return Phases(systems["row"][chosen], chosen, systems["z"][chosen], velocity * present, b, columns)


def _add_neutral_core(rng: np.random.Generator, low: Phases, log_nhi: np.ndarray) -> None:
    """Give the main cloud of damped systems the large column that shows in the weak transitions."""
    damped = np.flatnonzero(log_nhi > 19.5)
    main = low.columns[damped, IONS.index("MgII")].argmax(axis=1)
    log_clouds = np.log10(low.columns[damped, IONS.index("MgII")].sum(axis=1))
    metallicity = np.clip(-1.5 + 0.45 * (log_clouds - 13.8) + rng.normal(0, 0.3, damped.size), -3, 0)
    log_magnesium = log_nhi[damped] + metallicity - 4.45
    for ion, log_ratio in NEUTRAL_LOG_ABUNDANCE.items():
        low.columns[damped, IONS.index(ion), main] += 10 ** (log_magnesium + rng.normal(log_ratio, 0.15, main.size))


@compiled
def _cloud_profiles(
    velocity_kms: np.ndarray, b_kms: np.ndarray, used: np.ndarray, step_kms: float
) -> tuple[float, np.ndarray]:
    """The first velocity of a fine grid, and each used cloud's unit-area profile on it."""
    start = (velocity_kms - 3.8 * b_kms)[used].min()
    stop = (velocity_kms + 3.8 * b_kms)[used].max()
    profiles = np.zeros((MAX_CLOUDS, int((stop - start) / step_kms) + 2))
    for cloud in np.flatnonzero(used):
        centre, b = (velocity_kms[cloud] - start) / step_kms, b_kms[cloud] / step_kms
        for step in range(max(int(centre - 3.8 * b), 0), int(centre + 3.8 * b) + 1):
            profiles[cloud, step] = np.exp(-(((step - centre) / b) ** 2)) / (np.sqrt(np.pi) * b_kms[cloud])
    return start, profiles


@compiled
def _blend(profiles: np.ndarray, weights: np.ndarray) -> np.ndarray:
    total = np.zeros(profiles.shape[1])
    for cloud in range(MAX_CLOUDS):
        if weights[cloud] > 0:
            for step in range(total.size):
                total[step] += weights[cloud] * profiles[cloud, step]
    return total


@compiled
def _depth_for_width(velocity_kms: np.ndarray, b_kms: np.ndarray, weight: np.ndarray, ew_kms: np.ndarray) -> np.ndarray:
    """Integrated optical depth that gives each group its equivalent width, or saturates it trying."""
    tau_kms = ew_kms.copy()
    for group in range(ew_kms.size):
        _, profiles = _cloud_profiles(velocity_kms[group], b_kms[group], weight[group] > 0, STEP_KMS)
        shape = _blend(profiles, weight[group])
        for _ in range(8):  # Newton's method, which approaches from below on a curve of growth
            width = slope = 0.0
            for value in shape:
                transmitted = np.exp(-tau_kms[group] * value)
                width += (1 - transmitted) * STEP_KMS
                slope += value * transmitted * STEP_KMS
            tau_kms[group] = min(tau_kms[group] + (ew_kms[group] - width) / slope, 40 * ew_kms[group])
            if width > 0.995 * ew_kms[group]:
                break
    return tau_kms


def rest_widths(phases: Phases, transition: str) -> np.ndarray:
    """Each group's rest equivalent width in one transition."""
    index = TRANSITIONS.index(transition)
    tau_kms = phases.columns[:, ION_OF[index]] * (TAU_KMS_PER_COLUMN * OSCILLATOR[index] * REST_WAVE[index])
    return _widths_kms(phases.velocity_kms, phases.b_kms, tau_kms) / C_KMS * REST_WAVE[index]


@compiled
def _widths_kms(velocity_kms: np.ndarray, b_kms: np.ndarray, tau_kms: np.ndarray) -> np.ndarray:
    widths = np.empty(len(tau_kms))
    for group in range(widths.size):
        _, profiles = _cloud_profiles(velocity_kms[group], b_kms[group], tau_kms[group] > 0, STEP_KMS)
        widths[group] = (1 - np.exp(-_blend(profiles, tau_kms[group]))).sum() * STEP_KMS
    return widths


def imprint(
    phases: Phases, transmission: np.ndarray, wave: np.ndarray, lsf_sigma_kms: np.ndarray, sampling: Sampling = COARSE
) -> np.ndarray:
    """Multiply `transmission` by every line of `phases`; return them as LINE rows, with `snr` left at zero."""
    found = _imprint(
        transmission, C_KMS * np.log(wave), lsf_sigma_kms, phases.row, phases.z, phases.velocity_kms,
        phases.b_kms, phases.columns, *sampling,
    )  # fmt: skip
    group, transition = np.nonzero(found[..., EW] > 0)
    lines = np.zeros(group.size, LINE)
    lines["row"], lines["system"], lines["transition"] = phases.row[group], phases.system[group], transition
    for name, column in (("wave", CENTRE), ("wave_min", LOW_EDGE), ("wave_max", HIGH_EDGE)):
        lines[name] = np.exp(found[group, transition, column] / C_KMS)
    lines["z"] = lines["wave"] / REST_WAVE[transition] - 1
    lines["ew_rest"] = found[group, transition, EW] / C_KMS * REST_WAVE[transition]
    lines["ew_obs_interval"] = found[group, transition, INTERVAL_EW] / C_KMS * lines["wave"]
    lines["log_n"] = np.log10(phases.columns[group, ION_OF[transition]].sum(axis=1))
    return lines


@compiled
def _imprint(
    transmission: np.ndarray,
    pixel_kms: np.ndarray,
    lsf_sigma_kms: np.ndarray,
    row: np.ndarray,
    z: np.ndarray,
    velocity_kms: np.ndarray,
    b_kms: np.ndarray,
    columns: np.ndarray,
    step_kms: float,
    min_tau_kms: float,
) -> np.ndarray:
    """For each group and transition, the five values from CENTRE to INTERVAL_EW; zero if it is not imprinted."""
    found = np.zeros((z.size, REST_WAVE.size, 5))
    for group in range(z.size):
        start, profiles = _cloud_profiles(velocity_kms[group], b_kms[group], columns[group].sum(axis=0) > 0, step_kms)
        for transition in range(REST_WAVE.size):
            origin = C_KMS * np.log(REST_WAVE[transition] * (1 + z[group])) + start
            strength = TAU_KMS_PER_COLUMN * OSCILLATOR[transition] * REST_WAVE[transition]
            tau_kms = columns[group, ION_OF[transition]] * strength
            if not pixel_kms[0] < origin < pixel_kms[-1] or tau_kms.sum() < min_tau_kms:
                continue
            absorbed = 1 - np.exp(-_blend(profiles, tau_kms))
            sigma = lsf_sigma_kms[row[group], np.searchsorted(pixel_kms, origin)] / step_kms
            reach = int(3.7 * sigma)
            kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
            kernel /= kernel.sum()
            observed = np.zeros(absorbed.size + kernel.size)
            for step in range(absorbed.size):
                window = observed[step : step + kernel.size]
                for tap in range(kernel.size):
                    window[tap] += absorbed[step] * kernel[tap]
            origin -= reach * step_kms
            pixel = np.searchsorted(pixel_kms, origin)
            while pixel < pixel_kms.size and pixel_kms[pixel] < origin + (observed.size - 1) * step_kms:
                place = (pixel_kms[pixel] - origin) / step_kms
                left = min(int(place), observed.size - 2)
                depth = observed[left] + (place - left) * (observed[left + 1] - observed[left])
                transmission[row[group], pixel] *= 1 - depth
                pixel += 1
            apparent = np.cumsum(-np.log(np.maximum(1 - observed, 1e-3)))
            centre = (observed * np.arange(observed.size)).sum() / observed.sum()
            found[group, transition, CENTRE] = origin + centre * step_kms
            low = np.searchsorted(apparent, 0.05 * apparent[-1])
            high = np.searchsorted(apparent, 0.95 * apparent[-1])
            found[group, transition, LOW_EDGE] = origin + (low - 0.5) * step_kms
            found[group, transition, HIGH_EDGE] = origin + (high + 0.5) * step_kms
            found[group, transition, INTERVAL_EW] = observed[low : high + 1].sum() * step_kms
            found[group, transition, EW] = absorbed.sum() * step_kms
    return found
