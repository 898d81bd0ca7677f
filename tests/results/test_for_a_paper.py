"""Labels, tables and figures for a paper."""

import io
import re
from pathlib import Path

import pytest
from helpers import ROOT, TINY, tiny
from matplotlib.text import Text

from canonrep_jax import CanonrepError, cli, grid, load, plots, results_table, sweep, train

AWKWARD = r"[ours] 50% & $x_1$ | λ \input{a}"


def legend_of(figure):
    legends = [*figure.legends, *filter(None, (ax.get_legend() for ax in figure.axes))]
    return [" ".join(text.get_text().split()) for legend in legends for text in legend.get_texts()]


def conditions(**labels):
    shared = TINY | {"preset": "fast", "frac": [0.4, 0.5], "steps": 0}
    return grid(**shared, label=labels.get("ours")) + grid(**shared, lam=0, label=labels.get("control"))


def test_with_no_label_a_legend_names_all_that_differs_and_with_one_only_that(tmp_path):
    plain = sweep(conditions(), out=tmp_path, verbose=False)
    assert legend_of(plots.sweep_curves(plain))[1].startswith("λ = 0.01, embed_lam 10, canonical start:")
    assert re.search(r"Embed lam +\| Start", results_table(plain))
    labelled = sweep(conditions(ours="ours", control="theirs"), out=tmp_path, verbose=False)
    assert labelled.swept == ("label", "frac") and set(labelled.runs) == set(plain.runs)
    assert {text.partition(":")[0] for text in legend_of(plots.sweep_curves(labelled))} == {"ours", "theirs"}
    again = sweep(conditions(), out=tmp_path, verbose=False)
    assert again.run(label="theirs", frac=0.4).settings["lam"] == 0
    with pytest.raises(CanonrepError, match="label: 'a' and 'b' are given to the same condition"):
        sweep(grid(**TINY, label=["a", "b"]), out=tmp_path)


def test_labels_are_shown_even_where_another_setting_tells_the_conditions_apart(tmp_path):
    shared = TINY | {"steps": 0}
    results = sweep(grid(**shared, lam=[0.1, 1], label="ours") + grid(**shared, lam=0, label="theirs"), out=tmp_path)
    assert results.swept == ("label", "lam")
    assert [row.split()[1] for row in results_table(results).splitlines()[2:]] == ["ours", "ours", "theirs"]


def test_a_label_follows_its_folder_changes_no_training_and_can_be_changed(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = train(tiny(label="one, and more", out="a"), verbose=False)
    second = train(tiny(lam=0, label="two", out="b"), verbose=False)
    assert train(tiny(label=AWKWARD, out="a"), verbose=False).metrics.equals(first.metrics)
    assert cli.run("compare", ["b", "a", "--table=table.tex", "--width=3.25", "--format=pdf"]) == 0
    assert re.search(r"\| two .*\n\| \[ours\] 50%", capsys.readouterr().out)
    rows = Path("table.tex").read_text().splitlines()
    assert rows[4] == r"two & 0 of 2 & not by 40 \\" and rows[-2:] == [r"\bottomrule", r"\end{tabular}"]
    escaped = r"{[ours] 50\% \& \$x\_1\$ \textbar{} \ensuremath{\lambda} {\textbackslash}input\{a\}} &"
    assert rows[5].startswith(escaped)
    assert results_table(second).splitlines()[-1].startswith("| two ")
    assert train(tiny(label="", out="a"), verbose=False).settings["label"] is None


def test_a_table_has_the_median_its_interval_and_the_seeds():
    main = load(ROOT / "results/main")
    steps = sorted(main.summary["grok_step"])
    cells = [cell.strip() for cell in results_table([main]).splitlines()[-1].split("|")[2:-1]]
    assert cells == ["5 of 5", str(steps[2]), f"{steps[0]} to {steps[4]}"]


FIGURES = {
    "curves": lambda: plots.learning_curves([load(ROOT / "results/main"), load(ROOT / "results/control")]),
    "deviation": lambda: plots.deviation(load(ROOT / "results/main")),
    "steps": lambda: plots.grok_steps(load(ROOT / "results/paper")),
    "phases": lambda: plots.phase_diagram(load(ROOT / "results/paper")),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FIGURES)
def test_a_figure_at_a_columns_width_keeps_its_text_on_the_page_and_has_no_type_3_font(name):
    figure, pdf = plots.at_width(FIGURES[name](), 3.25), io.BytesIO()
    figure.savefig(pdf, format="pdf")
    assert b"/Type3" not in pdf.getvalue() and b"/FontFile2" in pdf.getvalue()
    figure.draw_without_rendering()
    page = figure.get_tightbbox()
    assert figure.get_figwidth() == 3.25 and page.x0 > -0.02 and page.x1 < 3.27
    assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 5
