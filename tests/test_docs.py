import dataclasses
import re
import runpy

from helpers import ROOT

from canonrep_jax import Config, load


def test_the_worked_example_runs(tmp_path, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-ideas.md").read_text(), re.S)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "idea.py").write_text(code)
    table = runpy.run_path("idea.py", run_name="__main__")["result"].metrics
    last = table[table.step == table.step.max()]
    assert (last.train_acc > 0.9).all() and (last.custom_train_margin > 0).all()


def test_every_setting_and_every_column_is_documented():
    settings, metrics = ((ROOT / f"docs/{name}.md").read_text() for name in ("settings", "metrics"))
    for field in dataclasses.fields(Config):
        assert f"`--{field.name}`" in settings.replace("[no]", "")
    for column in load(ROOT / "results/main").metrics.columns[2:]:
        assert f"`{column.removeprefix('learned_')}`" in metrics
