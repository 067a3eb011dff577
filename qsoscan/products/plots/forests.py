"""A forest, with its Voigt model."""

from matplotlib.figure import Figure

from qsoscan.errors import SetupError
from qsoscan.plotting import NAMED, panels
from qsoscan.products.observed import Span
from qsoscan.products.plots.labels import draw_marks, metal_labels
from qsoscan.products.plots.pixels import BLEND, UNIDENTIFIED, WAVE_LABEL, FitPanel, add_key, stretches, typical
from qsoscan.products.profiles import Origin, Profiles, line_waves

PANEL_KMS, MAX_PANELS = 5000.0, 12


def draw_forest(profiles: Profiles, span: Span | None) -> Figure:
    observed, tables = profiles.observed, profiles.tables
    runs, forest = tables["coverage"][tables["coverage"]["search"] == b"forest"], tables["forest"]
    if not runs.size:
        raise SetupError(f"the forest of {observed.title} was not fitted: that needs an echelle spectrum of it")
    parts = stretches(observed, span or (runs["wave_min"][0], runs["wave_max"][-1]), PANEL_KMS, MAX_PANELS)
    figure, axes = panels(len(parts), 1, (14, 1.9 + 0.8 / len(parts)), f"{observed.title}: {forest.size} components")
    for axis, pixels in zip(axes, parts, strict=True):
        wave = observed.wave[pixels]
        panel, (components, alone) = FitPanel(axis, observed, pixels, wave), profiles.absorbing(pixels, guesses=False)
        axis.set_xlim(wave[[0, -1]])
        panel.draw_model(profiles.transmission(pixels, profiles.fitted), profiles.is_modelled(wave))
        is_metal, is_hydrogen = components["origin"] == Origin.FITTED, components["ion"] == b"HI"
        panel.draw_components(alone[is_hydrogen], NAMED, "H I")
        panel.draw_components(alone[is_metal], BLEND, "Metals")
        panel.draw_components(alone[components["origin"] == Origin.UNIDENTIFIED], UNIDENTIFIED, "Unidentified")
        panel.draw_ticks(line_waves(components[is_hydrogen])[2], NAMED)
        panel.draw_ticks(line_waves(components[is_metal])[2], BLEND)
        draw_marks(axis, metal_labels(wave, components[is_metal], alone[is_metal], typical(panel.error)), -0.08)
    add_key(figure, WAVE_LABEL)
    return figure
