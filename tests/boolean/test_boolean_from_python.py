import dataclasses

import flax.linen as nn
import numpy as np
import pytest
from helpers import assert_same_run, tiny

from canonrep_jax import CanonrepError, Cluster, cli, load, plots, sweep, train
from canonrep_jax.boolean import BooleanConfig

CONFIG = BooleanConfig(f="2*x0 + x1*x2", num_seeds=2, lr=0.05, batch_size=64, steps=200, eval_every=50)


class Line(nn.Module):
    scale: float = 1.0

    @nn.compact
    def __call__(self, x):
        return self.scale * nn.Dense(1)(x)


def changed(**settings):
    return dataclasses.replace(CONFIG, **settings)


def test_the_users_linear_model_learns_the_linear_part_and_resumes_bit_for_bit(tmp_path):
    train(changed(steps=70, out=tmp_path / "resumed"), model=Line)
    seen = []
    train(changed(out=tmp_path / "resumed"), model=Line())
    result = train(
        changed(out=tmp_path / "whole"), model=Line, callback=lambda evaluation: seen.append(evaluation.step)
    )
    assert_same_run(tmp_path / "resumed", tmp_path / "whole")
    assert seen == [0, 50, 100, 150, 200] and load(result.path).settings["width"] is None
    np.testing.assert_allclose(np.sort(result.spectrum["coefficient"][-1]), [[0, 2]] * 2, atol=0.1)
    for config, model, problem in ((CONFIG, Line(2), "model has changed"), (changed(lr=1), Line, "--lr is 0.05")):
        with pytest.raises(CanonrepError, match=problem):
            train(dataclasses.replace(config, out=result.path), model=model)


@pytest.mark.figures
def test_a_sweep_over_the_learning_rate(tmp_path, capsys):
    configs = [changed(lr=lr, goal=1.1) for lr in (0, 0.05)]
    results = sweep(configs, model=Line, out=tmp_path)
    assert results.swept == ("lr",) and results.summary.status.tolist() == ["steps"] * 2 + ["solved"] * 2
    assert results.run(lr=0).metrics.groupby("seed").test_loss.nunique().tolist() == [1, 1]
    assert load(tmp_path).metrics.query("lr > 0 and step == 50").test_loss.between(1, 1.1).all()
    assert results.medians["median"].tolist() == [np.inf, 50] and (tmp_path / "curves-test_loss.png").exists()
    sweep(configs, model=Line, out=tmp_path, figures=False)
    assert "2 finished, 0 to train" in capsys.readouterr().out
    key = plots.metric_curves(results.runs.values(), "test_loss").legends[0]
    assert [text.get_text() for text in key.get_texts()] == ["lr 0", "lr 0.05"]
    assert cli.run("report", [str(tmp_path)]) == 0
    with pytest.raises(CanonrepError, match="cannot share the sweep"):
        sweep([tiny()], out=tmp_path)


def test_a_curriculums_control_may_share_its_settings_in_a_sweep(tmp_path):
    configs = [changed(curriculum=curriculum, stage_steps=5, steps=10) for curriculum in (None, "targets")]
    results = sweep(configs, model=Line, out=tmp_path, figures=False)
    assert results.swept == ("curriculum",) and results.summary.stage.tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: changed(lr=-1), "lr: "),
        (lambda: changed(f="3"), "f: a target to train on has a variable"),
        (lambda: changed(d=40, radius=2), "d: 40 variables are over the limit of 16"),
        (lambda: changed(samples=9, radius=2), "samples: cannot go with"),
        (lambda: changed(eval_points=1000), "eval_points: 1000 is no power of two"),
        (lambda: changed(curriculum="degree", stage_steps=5), "curriculum: degree sorts a training set"),
        (lambda: train(CONFIG, model=nn.Dense(2)), r"model: it must give one number for each point, not \(64, 2\)"),
        (lambda: changed(curriculum="targets", stage_steps=0), "stage_steps: nothing would end a stage"),
        (lambda: train(changed(stage_loss=0.1)), "stage_loss: has no effect without a curriculum"),
        (lambda: sweep([changed(stage_steps=5)]), "stage_steps: has no effect without a curriculum"),
        (lambda: train(changed(samples=9, curriculum="mixture", stage_steps=5)), "sparse_share: .* 0 of 9 samples"),
        (lambda: train(changed(unseen="x0=0")), "unseen: it holds at no point"),
        (lambda: train(changed(radius=3)), "radius: 3 leaves nothing unseen"),
        (lambda: sweep([changed(seed=seed) for seed in (1, 2)]), "seed: 1 and 2 overlap"),
        (lambda: train(changed(width=3), model=Line), "width: the config's has no effect"),
        (lambda: train(CONFIG, penalty=sum), "penalty: a Boolean run takes only a model"),
        (lambda: sweep([CONFIG, tiny()]), "conditions: "),
        (lambda: sweep([CONFIG], cluster=Cluster(executor="local")), "cluster: Boolean runs"),
    ],
)
def test_what_cannot_be_trained_is_refused_before_anything_is_written(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CanonrepError, match=f"^{message}"):
        call()
    assert not any(tmp_path.iterdir())
