"""How much the Ly-alpha forest absorbs on average, for the mocks and for the fit of DLAs."""

import numpy as np

# Redshifts, and the forest's effective optical depth there over the power law. It follows Bosman et al. (2022) over
# z = 5-6.2, beyond which only lower limits are known.
EXCESS_OPTICAL_DEPTH = ((3.0, 5.0, 5.4, 5.8, 6.0, 6.2, 7.0), (1.0, 1.15, 1.25, 1.5, 1.68, 1.8, 3.0))


def effective_optical_depth(z: np.ndarray) -> np.ndarray:
    """Minus the log of the mean Ly-alpha transmission (Kim et al. 2007)."""
    return 0.0023 * (1 + z) ** 3.65


def observed_optical_depth(z: np.ndarray) -> np.ndarray:
    """The same out to z = 7.5, with the steep rise towards reionisation."""
    return effective_optical_depth(z) * np.interp(z, *EXCESS_OPTICAL_DEPTH)


def median_optical_depth(effective: np.ndarray, contrast: float) -> np.ndarray:
    """The scale at which a log-normal forest has these effective depths. `contrast` is the scatter of ln tau."""
    log_scale = -8 + 14 / 59 * np.arange(90)
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    mean_flux = np.exp(-np.exp(log_scale[:, None] + contrast * nodes)) @ weights / weights.sum()
    return np.exp(np.interp(effective, -np.log(mean_flux + 1e-300), log_scale)).astype(np.float32)
