"""The tables of docs/settings.md and docs/metrics.md, from the declarations. `make reference` runs this."""

from collections.abc import Iterable
from pathlib import Path

from canonrep_jax.canonical.metrics import METRICS
from canonrep_jax.cli import flags, grok
from common import sentence_table, with_text


def _by_topic(header: list[str], rows: Iterable[tuple[str, list[str]]]) -> str:
    topics: dict[str, list[list[str]]] = {}
    for topic, row in rows:
        topics.setdefault(topic, []).append(row)
    return "\n\n".join(f"### {topic}\n\n{sentence_table(header, own)}" for topic, own in topics.items())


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
    """Return each page as it should be."""
    tables = {docs / "settings.md": settings_tables(), docs / "metrics.md": metrics_tables()}
    return {path: with_text(path, "tables", text) for path, text in tables.items()}


if __name__ == "__main__":
    for page, content in pages(Path("docs")).items():
        page.write_text(content, encoding="utf-8")
