"""One self-contained HTML page about a run."""

import base64
from collections.abc import Iterable, Sequence
from functools import cache
from html import escape
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from qsoscan.catalog.schema import FILE_STATUSES, SPECTRUM_STATUSES
from qsoscan.catalog.stored import StoredCatalog
from qsoscan.errors import SetupError
from qsoscan.outputs import new_file, refuse_existing
from qsoscan.plotting import as_png
from qsoscan.products.observed import Observations
from qsoscan.products.plots.overview import draw_distributions, draw_wavelengths
from qsoscan.products.plots.systems import draw_thumbnail
from qsoscan.products.profiles import Profiles
from qsoscan.products.system import System
from qsoscan.run.archive import StaleSpectra

GALLERY_SIZE, BORDERLINE_SHARE = 8, 0.03
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ddd }
table { border-collapse: collapse; margin: 0.8rem 0 }
th, td { text-align: left; padding: 0.15rem 1.2rem 0.15rem 0; vertical-align: top }
th { border-bottom: 1px solid #999 }
td.number { text-align: right; font-variant-numeric: tabular-nums }
code, td { overflow-wrap: anywhere }
img { max-width: 100% }
.gallery { display: grid; grid-template-columns: repeat(auto-fill, minmax(17rem, 1fr)); gap: 0.8rem }
"""


def write_report(catalog: Path, output: Path, archive: Path | None, overwrite: bool) -> None:
    refuse_existing(output, overwrite)
    with StoredCatalog(catalog) as stored:
        stored.check_is_from_run()
        made = f"Made {stored.text('created')} by qsoscan {stored.text('qsoscan_version')}"
        sections = [
            f"<h1>{escape(catalog.name)}</h1><p>{escape(made)}:<br><code>{escape(stored.text('command'))}</code></p>",
            _counts(stored.summary),
            _throughput(stored.json("ranks")),
            "<h2>Distributions</h2>" + _image(draw_distributions(stored), "Histograms of quasars and absorbers"),
            "<h2>Lines by observed wavelength</h2><p>A spike comes from the sky, the Milky Way or the instrument. "
            "Ticks mark bright sky lines, and shading the telluric bands.</p>"
            + _image(draw_wavelengths(stored), "Lines by observed wavelength"),
            _galleries(stored, archive),
        ]
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>{escape(catalog.name)}</title>"
    page = f'<!doctype html>\n<html lang="en">{head}<style>{STYLE}</style>\n' + "\n".join(sections) + "\n</html>\n"
    with new_file(output, overwrite) as path:
        path.write_text(page, encoding="utf-8", errors="backslashreplace")


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def cell(value: Any) -> str:
        return f'<td class="number">{value:,}</td>' if isinstance(value, int) else f"<td>{escape(str(value))}</td>"

    body = "".join(f"<tr>{''.join(map(cell, row))}</tr>" for row in rows)
    return f"<table><tr>{''.join(f'<th>{escape(name)}</th>' for name in header)}</tr>{body}</table>" if body else ""


def _image(figure: Figure, description: str, dpi: int = 100) -> str:
    image = base64.b64encode(as_png(figure, dpi)).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{image}">'


def _counts(summary: dict[str, Any]) -> str:
    found = {name: summary["rows"][name] for name in ("lines", "absorbers", "dlas", "forest", "bals")}
    ions = ", ".join(f"{count:,} {ion}" for ion, count in sorted(summary["ions"].items(), key=lambda item: -item[1]))
    statuses = (
        _table(
            (kind.capitalize(), "Status", "Meaning"),
            ((count, name, meanings[name]) for name, count in summary[kind].items()),
        )
        for kind, meanings in (("files", FILE_STATUSES), ("spectra", SPECTRUM_STATUSES))
    )
    return (
        "<h2>Counts</h2>"
        + "".join(statuses)
        + _table(("Rows", "Table", ""), ((count, name, ions * (name == "absorbers")) for name, count in found.items()))
        + _table(("The first files that failed",), zip(summary["failures"]))
        + _table(("The first files for which something was assumed",), zip(summary["assumptions"]))
    )


def _throughput(ranks: list[dict[str, Any]]) -> str:
    rows = []
    for number, (_, group) in enumerate(groupby(ranks, lambda usage: usage.get("attempt")), start=1):
        usages = list(group)
        searched, seconds = sum(one.get("searched", 0) for one in usages), max(one.get("seconds", 0) for one in usages)
        devices = ", ".join(sorted({f"{one['device'].partition(':')[0]} ({one['precision']})" for one in usages}))
        measured = (
            (searched, f"{seconds:,.1f}", round(searched / seconds), max(one["peak_mb"] for one in usages))
            if seconds
            else ("",) * 4
        )
        rows.append((number, len(usages), len({one["host"] for one in usages}), devices, *measured))
    header = "Attempt", "Ranks", "Hosts", "Devices", "Quasars", "Seconds", "Quasars a second", "Peak MB a rank"
    return "<h2>Throughput</h2><p>Seconds include building the networks, but not planning or merging.</p>" + _table(
        header, rows
    )


def _galleries(catalog: StoredCatalog, directory: Path | None) -> str:
    ions = catalog.columns("absorbers", "system", "probability")
    probability = np.zeros(ions["system"].max(initial=-1) + 1, np.float32)
    np.maximum.at(probability, ions["system"], ions["probability"])
    rng, html = np.random.default_rng(0), ""
    spectra = cache(lambda: Observations(catalog, directory))  # lazily: format 1 has none, but still gets a page
    least_sure = np.argsort(probability)[: max(int(BORDERLINE_SHARE * probability.size), GALLERY_SIZE)]
    for title, pool in (("Random systems", np.arange(probability.size)), ("The least certain systems", least_sure)):
        images, causes = [], set()
        for system in np.sort(rng.choice(pool, min(pool.size, GALLERY_SIZE), replace=False)).tolist():
            try:
                key = catalog.spectrum_of_system(system)
                figure = draw_thumbnail(System(Profiles(spectra().spectrum(key), catalog.tables_of(key)), system))
                images.append(_image(figure, f"System {system}", dpi=85))
            except StaleSpectra:
                raise
            except SetupError as cause:
                causes.add(f"<p>Not drawn: {escape(str(cause))}</p>")
        html += f'<h2>{title}</h2><div class="gallery">{"".join(images)}</div>{min(causes, default="")}'
    return html
