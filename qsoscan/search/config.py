"""The thresholds that decide what a search lists. A catalog stores them, and they are part of its run's identity."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CleaningConfig:
    # Errors further off than this factor cannot be errors. Interpolating onto pixels 30 times finer gives only 5.5.
    max_noise_scale: float = 8.0
    # Noise alone gives a spike or a dip so significant in under one pixel of a million.
    spike_sigma: float = 5.0
    dip_sigma: float = 5.5
    # In a window with less light than this, not even a damped system could be significant.
    min_light_sigma: float = 4.0


@dataclass(frozen=True)
class ContinuumConfig:
    # The network's mean vote for a wrong redshift, which is a quarter of its log odds. Real quasars get about -2.5.
    max_vote: float = 0.25
    # A low redshift is wrong too if, with its Mg II taken for C IV, the vote is below this.
    max_rival_vote: float = -1.0


@dataclass(frozen=True)
class DlaConfig:
    # Low, because near the least column the probability is mostly doubt about which side of it the system lies.
    min_probability: float = 0.22
    # A candidate may be this unlikely,
    min_candidate_probability: float = 0.1
    # because low ions at its redshift multiply the odds that something is there by this.
    low_ion_odds: float = 6.0
    # Closer systems make one trough, and are listed as one.
    min_separation_kms: float = 900.0
    # So are two in one black core, unless each is this likely.
    sure_probability: float = 0.8
    # A metal system this near, besides twice the redshift's error, is the same gas.
    metal_link_kms: float = 400.0
    # Low ions further off than this, in units of the error, do not set the DLA's redshift.
    metal_redshift_sigma: float = 3.0
    # The network's column may be this low, for the fit to raise it to 20.0.
    min_candidate_log_nhi: float = 19.85
    # The pixels overrule the network when they are this sure that the column is under 20.0,
    contradiction_sigma: float = 3.0
    # or that the core has more than this share of the continuum, which is more than any error of the sky.
    max_core_flux: float = 0.05
    # The odds of a DLA with no low ions are cut to this, where a BAL has a trough in O VI or the like.
    outflow_odds: float = 0.25
    # Angstrom. Nearer the quasar's Lyman limit, the edge of its own gas looks like the red side of a DLA.
    min_rest_wave: float = 922.0
    # A forest of greater effective optical depth, as past z = 5.15, makes more wide black troughs than DLAs do.
    max_forest_depth: float = 2.1
    # Yet this near the quasar, a DLA's red wing falls on light.
    near_zone_kms: float = 3000.0


@dataclass(frozen=True)
class BalConfig:
    # A trough's edges are at a probability of 40%, as the U-Net hedges where an outflow is shallow.
    edge_logit: float = -0.4
    # Somewhere in it the U-Net must give two to one for it, unless the flux shows it at this significance.
    min_peak_logit: float = 0.7
    clear_sigma: float = 6.0
    # Unbroken absorption this wide, deep and significant is more than a doublet, whatever the U-Net makes of it.
    wide_kms: float = 1700.0
    wide_depth: float = 0.4
    wide_sigma: float = 10.0


@dataclass(frozen=True)
class MetalConfig:
    # A probability of 6%: lines too weak to stand alone can still vouch for one another.
    min_candidate_logit: float = -2.7
    # Room for infalling gas, and for the error of the quasar's redshift.
    max_infall_kms: float = 8000.0
    # A probability of 14%. It bounds the work of the judge, which costs far more than the screen.
    min_screen_logit: float = -1.8
    # In a sharp spectrum it is 1.5%, as only the judge sees what tells a doublet from a pair of telluric lines.
    min_sharp_screen_logit: float = -4.2
    # Of a row of `absorbers`. In the degradation test, 92% of the doublets above it are real, and 95% above 0.63.
    min_probability: float = 0.5
    # The lines of a less likely ion are still listed down to this, but with no name.
    min_unnamed_probability: float = 0.4
    # Taken from the log odds of a system whose anchor is where two arms meet. Real steps exceed the mocks'.
    arm_join_logit: float = 1.2
    # Of a line, given its system.
    min_line_probability: float = 0.3
    # A system this likely stands even when likelier ones explain all but one of its lines, or all lie in troughs.
    sure_probability: float = 0.55
    # The U-Net's odds allow for a line being part of a system, so they must be this good once none is found.
    min_unexplained_logit: float = 1.0

    @property
    def lowest_probability(self) -> float:
        return min(self.min_probability, self.min_unnamed_probability)


@dataclass(frozen=True)
class ForestConfig:
    # For the network alone: about even odds, as no fit follows to check it.
    min_probability: float = 0.55
    # Lower, because the Voigt fit drops what the data do not need.
    min_starting_probability: float = 0.1
    # Per km/s. Real lines are not quite Voigt profiles, and past these S/N they are split in ways that do not repeat.
    max_network_snr: float = 14.0
    max_fit_snr: float = 17.0
    # But the fit of a far cleaner spectrum uses this share of its S/N, or it would leave residuals above the noise.
    fitted_snr_share: float = 0.36
    # A narrower line is a metal's. One between the two limits is too, unless the network takes it for hydrogen.
    min_b_kms: float = 8.0
    doubtful_b_kms: float = 13.0
    doubtful_probability: float = 0.5
    # After the first sweep, a weak line this broad is taken for an error of the continuum.
    max_shallow_b_kms: float = 80.0
    shallow_log_nhi: float = 13.6
    # A weak component patches the continuum or a blend if the network doubts it, or if the fit cannot place it and the
    # network does not vouch for it. Another spectrum of the same forest would be patched otherwise.
    weak_log_nhi: float = 14.0
    min_weak_probability: float = 0.5
    max_position_error_kms: float = 8.0
    vouching_probability: float = 0.7
    # The network cannot see a weaker line, so the fit need only place it.
    unseen_log_nhi: float = 12.3


@dataclass(frozen=True)
class ComponentConfig:
    # An ion that lies wholly in the forest must fit better than the forest's own lines do, by this in chi-squared.
    min_forest_ion_gain: float = 20.0
    # For Si III and C III beside their neighbouring ions, the question is only whether the forest hides them.
    min_expected_ion_gain: float = 5.0


@dataclass(frozen=True)
class SearchConfig:
    cleaning: CleaningConfig = CleaningConfig()
    continuum: ContinuumConfig = ContinuumConfig()
    dlas: DlaConfig = DlaConfig()
    bals: BalConfig = BalConfig()
    metals: MetalConfig = MetalConfig()
    forest: ForestConfig = ForestConfig()
    components: ComponentConfig = ComponentConfig()


DEFAULT_CONFIG = SearchConfig()
