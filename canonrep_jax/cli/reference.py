"""The tables of docs/settings.md and docs/metrics.md, from the declarations. `make docs` runs this."""

from collections.abc import Iterable
from pathlib import Path

from canonrep_jax.canonical.metrics import METRICS
from canonrep_jax.cli import flags, grok
from canonrep_jax.results.markdown import sentences
from canonrep_jax.studies.publishing import between_marks


def _by_topic(header: list[str], rows: Iterable[tuple[str, list[str]]]) -> str:
    topics: dict[str, list[list[str]]] = {}
    for topic, row in rows:
        topics.setdefault(topic, []).append(row)
    return "\n\n".join(f"### {topic}\n\n{sentences(header, own)}" for topic, own in topics.items())


def settings_tables() -> str:
    rows = [
        (x.topic, [f"`--{name}`" + ("" if x.identity else "†"), flags.shown(x.default), x.help])
        for name, x in grok.OPTIONS.items()
    ]
    return _by_topic(["Flag", "Default", "Meaning"], rows)


def metrics_tables() -> str:
    rows = [
        (each.topic, [f"`{name}`" + "†" * each.relative, " ".join(str(each.compute.__doc__).split())])
        for name, each in METRICS.items()
    ]
    return _by_topic(["Column", "Definition"], rows)


def pages(docs: Path) -> dict[Path, str]:
    """Each page as it should be."""
    tables = {docs / "settings.md": settings_tables(), docs / "metrics.md": metrics_tables()}
    return {path: between_marks(path.read_text(encoding="utf-8"), "tables", text) for path, text in tables.items()}


if __name__ == "__main__":
    for page, content in pages(Path("docs")).items():
        page.write_text(content, encoding="utf-8")
