"""Where the Earth's atmosphere and the Milky Way mark every spectrum (vacuum Angstrom)."""

import numpy as np

# Hg I, [O I] and Na I.
ATOMIC_SKY_LINES = np.array([4047.7, 4359.6, 5462.3, 5578.9, 5891.6, 5897.6, 6302.0, 6365.5])
STRONG_OH_LINES = np.array(
    [7796.3, 7823.7, 8346.9, 8401.5, 8432.5, 8829.5, 8888.3, 8922.1,
     8960.5, 9378.5, 9442.2, 9479.5, 9522.0, 9722.5, 9793.8]
)  # fmt: skip

# Minimum and maximum wavelength, and typical depth, of the deep oxygen and water bands.
TELLURIC_BANDS = np.array(
    [(6866.0, 6950.0, 0.25), (7160.0, 7340.0, 0.12), (7590.0, 7700.0, 0.65), (8130.0, 8350.0, 0.15),
     (8940.0, 9200.0, 0.2), (9280.0, 9650.0, 0.45)]
)  # fmt: skip
# The same for the weak bands, which matter only in sharp or very clean spectra,
WEAK_BANDS = np.array(
    [(5880.0, 5990.0, 0.015), (6276.0, 6330.0, 0.03), (6460.0, 6600.0, 0.015), (6950.0, 7060.0, 0.03),
     (7340.0, 7400.0, 0.02), (7860.0, 8130.0, 0.015), (8350.0, 8420.0, 0.02), (9200.0, 9280.0, 0.05),
     (9650.0, 9900.0, 0.07), (10750.0, 11100.0, 0.03), (11700.0, 12300.0, 0.05), (12800.0, 13100.0, 0.04),
     (15000.0, 15200.0, 0.05), (15700.0, 16200.0, 0.03), (17200.0, 17600.0, 0.05), (22500.0, 25000.0, 0.2)]
)  # fmt: skip
# and for the deep bands of water, oxygen and carbon dioxide in the infrared.
INFRARED_BANDS = np.array(
    [(11100.0, 11700.0, 0.35), (12600.0, 12800.0, 0.15), (13100.0, 13500.0, 0.25), (13500.0, 14400.0, 0.9),
     (14400.0, 15000.0, 0.4), (17600.0, 18000.0, 0.3), (18000.0, 19500.0, 0.93), (19500.0, 20800.0, 0.35)]
)  # fmt: skip
DEEP_BANDS = np.concatenate((TELLURIC_BANDS, INFRARED_BANDS))[:, :2]
ALL_BANDS = np.array(sorted(map(tuple, np.concatenate((TELLURIC_BANDS, WEAK_BANDS, INFRARED_BANDS)))))


def telluric_depth(wave: np.ndarray) -> np.ndarray:
    """The typical depth of the band that each wavelength lies in, or zero."""
    _, stop, depth = ALL_BANDS[np.searchsorted(ALL_BANDS[:, 0], wave) - 1].T
    return depth * ((wave < stop) & (wave > ALL_BANDS[0, 0]))
