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
