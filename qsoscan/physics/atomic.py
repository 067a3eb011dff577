"""Constants and atomic data. Vacuum wavelengths and oscillator strengths are from Morton (2003)."""

import numpy as np

C_KMS = 299792.458
FWHM_PER_SIGMA = 2.354820
# pi e^2 / (m_e c): the integral of optical depth over km/s is this times N (cm^-2) f lambda (Angstrom).
TAU_KMS_PER_COLUMN = 2.654e-15

LYMAN_LIMIT = 911.75
# Wavelength, oscillator strength and decay rate per second, from Ly-alpha up.
LYMAN_SERIES = np.array(
    [
        (1215.6700, 0.4164, 6.265e8),
        (1025.7222, 0.07914, 1.897e8),
        (972.5367, 0.02901, 8.127e7),
        (949.7430, 0.01395, 4.204e7),
    ]
)
LYMAN_ALPHA = float(LYMAN_SERIES[0, 0])

# Networks index transitions by their place here, so a change needs new weights.
_METALS = (
    ("SiIII_1206", 1206.500, 1.63),
    ("NV_1238", 1238.821, 0.1560),
    ("NV_1242", 1242.804, 0.07770),
    ("SII_1250", 1250.578, 0.00543),
    ("SII_1253", 1253.805, 0.0109),
    ("SII_1259", 1259.518, 0.0166),
    ("SiII_1260", 1260.4221, 1.18),
    ("OI_1302", 1302.1685, 0.0480),
    ("SiII_1304", 1304.3702, 0.0863),
    ("CII_1334", 1334.5323, 0.128),
    ("SiIV_1393", 1393.7602, 0.513),
    ("SiIV_1402", 1402.7729, 0.254),
    ("SiII_1526", 1526.7070, 0.133),
    ("CIV_1548", 1548.204, 0.1899),
    ("CIV_1550", 1550.781, 0.09475),
    ("FeII_1608", 1608.4511, 0.0577),
    ("AlII_1670", 1670.7886, 1.74),
    ("NiII_1709", 1709.6042, 0.0324),
    ("NiII_1741", 1741.5531, 0.0427),
    ("SiII_1808", 1808.0129, 0.00208),
    ("AlIII_1854", 1854.7184, 0.559),
    ("AlIII_1862", 1862.7910, 0.278),
    ("ZnII_2026", 2026.1370, 0.501),
    ("ZnII_2062", 2062.6604, 0.246),
    ("FeII_2344", 2344.2139, 0.114),
    ("FeII_2374", 2374.4612, 0.0313),
    ("FeII_2382", 2382.7652, 0.320),
    ("MnII_2576", 2576.877, 0.361),
    ("FeII_2586", 2586.6500, 0.0691),
    ("MnII_2594", 2594.499, 0.280),
    ("FeII_2600", 2600.1729, 0.239),
    ("MnII_2606", 2606.462, 0.198),
    ("MgII_2796", 2796.3543, 0.6155),
    ("MgII_2803", 2803.5315, 0.3058),
    ("MgI_2852", 2852.9631, 1.83),
    ("CaII_3934", 3934.7750, 0.6267),
    ("CaII_3969", 3969.5901, 0.3116),
    ("NaI_5891", 5891.5833, 0.6408),
    ("NaI_5897", 5897.5581, 0.3201),
)
TRANSITIONS = tuple(name for name, _, _ in _METALS)
REST_WAVE = np.array([wave for _, wave, _ in _METALS])
OSCILLATOR = np.array([strength for _, _, strength in _METALS])
IONS = tuple(dict.fromkeys(name.partition("_")[0] for name in TRANSITIONS))
ION_OF = np.array([IONS.index(name.partition("_")[0]) for name in TRANSITIONS])


def transition_indices(*names: str) -> np.ndarray:
    return np.array([TRANSITIONS.index(name) for name in names])
