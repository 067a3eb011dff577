"""The schema as Markdown: `python -m qsoscan.catalog.reference` prints the end of docs/catalog.md."""

from collections.abc import Iterable, Sequence

from qsoscan.catalog.schema import FILE_STATUSES, FLAG_MEANINGS, INJECTION_TABLES, SPECTRUM_STATUSES, TABLES


def as_markdown() -> str:
    sections = [
        _section(
            f"`{name}`{' (from `inject`)' * (name not in TABLES)}: one row per {schema.row}",
            ("Column", "Unit", "Meaning"),
            ((f"`{column.name}`", column.unit or "", column.description) for column in schema.columns),
        )
        for name, schema in (TABLES | INJECTION_TABLES).items()
    ]
    flags = ((str(flag.value), str(flag.name), meaning) for flag, meaning in FLAG_MEANINGS.items())
    sections.append(_section("Flags", ("Value", "Name", "Meaning"), flags))
    for title, statuses in (("Statuses of spectra", SPECTRUM_STATUSES), ("Statuses of files", FILE_STATUSES)):
        sections.append(
            _section(title, ("Status", "Meaning"), ((f"`{name}`", text) for name, text in statuses.items()))
        )
    return "\n".join(sections)


def _section(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    table = "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
    return f"## {title}\n\n{table}"


if __name__ == "__main__":
    print(as_markdown(), end="")
