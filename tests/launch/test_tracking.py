"""State tracking: the preset, the pull, and tests on longer words."""

import dataclasses
import shutil
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import MODEL, ROOT, assemble, assert_same_run, inputs_of, prepared, random_snapshot
from scipy.linalg import block_diag

from canonrep_jax import (
    CanonrepError,
    Cell,
    Config,
    Recurrent,
    circuits,
    cli,
    grid,
    load,
    make_task,
    plots,
    sweep,
    train,
)
from canonrep_jax.models.roles import to_arrays
from canonrep_jax.tasks.examples import PAD
from canonrep_jax.training import step
from canonrep_jax.training.trainer import JaxTrainer

FILES = ROOT / "tests/data/inputs/words"
SMALL = {"num_heads": 2, "head_size": 4, "batch_size": 32, "num_seeds": 2, "eval_samples": 64}
QUICK = {"task": "S3", "samples": 200, "steps": 20, "eval_every": 10, "test_lengths": (9, 600)}
quietly = partial(train, verbose=False, figures=False)


def tracking(**changes):
    return Config.from_preset("tracking", **SMALL | changes)


def true_representation(group, irreps):
    """One head for each list of irreps, in a basis that hides the blocks."""
    task = make_task(group)
    heads = []
    for i, names in enumerate(irreps):
        rho = np.array([block_diag(*blocks) for blocks in zip(*map(task.irrep_matrices, names), strict=True)])
        turn = np.linalg.qr(np.random.RandomState(i).randn(*rho.shape[1:]))[0]
        heads.append(turn @ rho @ turn.T)
    matrices = np.stack(heads, axis=1).astype("float32")
    return {"matrices": matrices, "readout": matrices.reshape(task.n, -1)}


def evaluated(config, weights=None, **pieces):
    """The trainer at step 0, with these weights in every seed, and its metrics."""
    trainer = JaxTrainer.alone(*assemble(config.opened(), **pieces))
    if weights:
        state = {name: x[0] for name, x in trainer.state(range(1)).items()}
        trainer.load([state | {f"params.{name}": x for name, x in weights.items()}] * config.num_seeds)
    return trainer, trainer.evaluate(trainer.everyone, lambda _: None)


@pytest.fixture(autouse=True)
def no_step_unless_trained(request, monkeypatch):
    if "tmp_path" not in request.fixturenames:
        monkeypatch.setattr(JaxTrainer, "needs", ())


def test_a_true_representation_is_exact_at_ten_thousand_terms_and_a_slightly_wrong_one_is_not():
    config = tracking(task="S4", steps=0, num_seeds=1, test_lengths=(9, 10_000))
    weights = true_representation("S4", [["3a", "1b"], ["2a", "1a", "1b"]])
    _, row = evaluated(config, weights)
    assert (row["val_acc_length_10000"], row["val_words_length_10000"]) == (1, 64)
    noise = 0.02 * np.random.RandomState(0).randn(*weights["matrices"].shape)
    u, _, v = np.linalg.svd(weights["matrices"] + noise)
    _, row = evaluated(config, weights | {"matrices": (u @ v).astype("float32")})
    assert row["val_acc_length_9"] == 1 and row["val_acc_length_10000"] < 0.3


def test_the_dissection_of_a_true_representation_names_its_irreps():
    snapshot = random_snapshot(tracking(task="S4", num_heads=3, eval_samples=2000))
    weights = true_representation("S4", [["3a", "1b"], ["2a", "1a", "1b"], ["2a", "2a"]])
    angles = np.random.RandomState(0).uniform(0, 2 * np.pi, 24)
    rotations = np.moveaxis([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]], -1, 0)
    half = zip(make_task("S4").irrep_matrices("2a"), rotations, strict=True)
    weights["matrices"][:, 2] = [block_diag(*blocks) for blocks in half]
    heads = circuits.heads(dataclasses.replace(snapshot, weights=weights))
    assert [sorted(names.split()) for names in heads.irreps] == [["1b", "3a"], ["1a", "1b", "2a"], ["2a"]]
    assert heads.sizes.tolist() == ["3 1", "2 1 1", "2"] and heads.tracked.tolist() == [4, 4, 2]
    assert heads.distance[:2].max() < 1e-5 and heads.distance[2] > 0.6 and heads.tracked_distance.max() < 1e-5


@pytest.mark.parametrize("architecture", ["orthogonal", "lstm", "deltaproduct"])
def test_reading_in_pieces_gives_the_answers_of_the_whole_word(architecture):
    sizes = {"orthogonal": SMALL, "lstm": {"d_model": 8}, "deltaproduct": {"d_model": 8, "d_ff": 8}}[architecture]
    settings = sizes | QUICK | {"steps": 0, "eval_samples": 300, "test_lengths": (9, 512, 1030), "num_seeds": 2}
    config = Config.from_preset("tracking", architecture=architecture, vmap_width=2, **settings)
    trainer, row = evaluated(config)
    params = jax.tree.map(lambda x: x[1], trainer.params()[0])
    for length, test in trainer.tests[1].items():
        logits = trainer.programs.definition.model.apply({"params": params}, np.hstack(list(test.pieces())), False)
        assert row[f"val_acc_length_{length}"][1] == (np.asarray(logits)[:, -1].argmax(axis=1) == test.answers()).mean()
        assert row[f"val_words_length_{length}"][1] == (256 if length > 512 else 300)


@pytest.mark.parametrize("answers", ["last", "all"])
@pytest.mark.parametrize("model", [{"architecture": "gru", "d_model": 8}, MODEL | {"positions": "none"}])
def test_padding_changes_no_figure(answers, model):
    words = {"p": 3, "length": 6, "min_length": 2, "answers": answers, "samples": 20, "eval_samples": 200}
    config = Config(**words, **model, num_seeds=1, steps=0, **({"dtype": "float32"} if "positions" in model else {}))
    trainer, row = evaluated(config)
    weights = {name: x[0] for name, x in trainer.weights(range(1)).items()}
    snapshot = dataclasses.replace(random_snapshot(config), weights=weights)
    lengths = (snapshot.tokens != PAD).sum(axis=1)
    right, losses, mean_losses = np.zeros((3, len(lengths)))
    for length in np.unique(lengths):
        tokens = snapshot.tokens[lengths == length, :length]
        logits = trainer.programs.definition.model.apply({"params": snapshot.params}, jnp.array(tokens), train=False)
        labels = tokens.cumsum(axis=1) % 3
        each = -np.take_along_axis(np.array(jax.nn.log_softmax(logits)), labels[..., None], axis=2)[..., 0]
        right[lengths == length] = np.argmax(logits[:, -1], axis=1) == labels[:, -1]
        losses[lengths == length] = each[:, -1]
        mean_losses[lengths == length] = each.mean(axis=1) if answers == "all" else each[:, -1]
    held_out = snapshot.held_out
    assert (row["val_acc"], row["val_loss"]) == pytest.approx((right[held_out].mean(), losses[held_out].mean()), 1e-5)
    assert row["val_acc_length_5"] == pytest.approx(right[held_out & (lengths == 5)].mean())
    assert snapshot.loss(snapshot.params) == pytest.approx(mean_losses[~held_out].mean(), rel=1e-4)
    last = snapshot.logits().reshape(len(lengths), -1, 3)[:, -1]
    np.testing.assert_array_equal(last.argmax(axis=1) == snapshot.tokens.clip(0).sum(axis=1) % 3, right)


def test_a_batch_has_no_row_of_padding_and_a_words_positions_count_equally():
    run = jax.device_put(inputs_of(assemble(Config(p=7, length=5, min_length=2, answers="all", samples=9))[0], 0))
    tokens, labels = jnp.array([[1, 2, 3, PAD, PAD]]), jnp.array([[1, 3, 6, 6, 6]])
    outputs = step.Outputs(jax.nn.one_hot(jnp.array([[1, 3, 6, 0, 0]]), 7), None, None, None)
    batches = [step.batch_of(run, run.basis, {}, jnp.int32(i), tokens, labels, outputs, mixed=True) for i in range(3)]
    assert all((batch.logits.argmax(axis=1) == batch.labels).all() for batch in batches)
    assert np.bincount(np.concatenate([batch.position for batch in batches])).tolist() == [5, 5, 5]


@pytest.mark.parametrize(("changes", "is_same"), [({}, True), ({"regularizer": "logits"}, False)])
def test_nothing_of_the_group_reaches_the_presets_weights(changes, is_same):
    config, definition = assemble(tracking(**QUICK, **changes))

    @jax.jit
    def weights(run):
        return step.advance(definition, run, step.init(definition, run), jnp.int32(3))[0].params

    run = inputs_of(config, 0)
    blind = run._replace(basis=np.eye(6, dtype="float32"), subspace=np.arange(6) < 2)
    first, second = (to_arrays(weights(each)) for each in (run, blind))
    assert all(np.array_equal(first[name], second[name]) for name in first) == is_same


def test_the_control_differs_in_the_pull_alone_and_the_preset_suits_itself_to_the_words():
    pulled, control = (vars(Config.from_preset("tracking", **x)) for x in ({}, {"lam": 0}))
    assert {name for name in pulled if pulled[name] != control[name]} == {"lam", "regularizer"}
    assert not pulled["tied"] and Config.from_preset("tracking", answers="last").tied
    assert Config.from_preset("tracking", length=128).test_lengths == (10_000,)
    assert Config.from_preset("tracking", architecture="transformer").test_lengths == (100,)
    on_a_file = prepared(Config.from_preset("tracking", data=FILES / "mixed_lengths.csv")).config
    assert (on_a_file.frac, on_a_file.tied, on_a_file.test_lengths, on_a_file.modes) == (0.9, False, None, None)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"architecture": "transformer", "test_lengths": 3000}, "test_lengths: a transformer is tested on up to 2,048"),
        ({"embed_init": "canonical"}, "embed_init: has no effect with the orthogonal model"),
        ({"init_scale": 2}, "init_scale: has no effect with the orthogonal model"),
        ({"d_model": 64}, "d_model: has no effect with the orthogonal model"),
        ({"architecture": "gru", "num_layers": 3}, "num_layers: has no effect with a recurrent model"),
        ({"architecture": "lstm", "head_size": 3}, "head_size: has no effect with a GRU or an LSTM"),
        ({"head_size": 256, "num_heads": 4000}, "the job needs about"),
    ],
)
def test_what_a_model_cannot_do_is_refused_before_training(changes, problem):
    with pytest.raises(CanonrepError, match=problem):
        prepared(Config.from_preset("tracking", **changes))


class Everywhere(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, tokens, train):
        x = nn.Embed(self.num_classes, 4)(tokens)
        return nn.Dense(self.num_classes)(x + x.mean(axis=1, keepdims=True))


def test_an_own_model_that_would_see_the_padding_or_has_no_features_to_pull_is_refused():
    with pytest.raises(CanonrepError, match="model: its logits depend on later terms"):
        prepared(Config(p=5, length=4, min_length=2), model=Everywhere)
    with pytest.raises(CanonrepError, match="regularizer: it needs a model that sows its features and its readout"):
        prepared(Config.from_preset("tracking"), model=Everywhere)


class Counter(Recurrent):
    @nn.compact
    def cell(self):
        rows, readout = (self.param(name, nn.initializers.normal(1), (self.num_classes, 3)) for name in ("a", "b"))
        return Cell(rows, jnp.zeros(3), jnp.add, lambda state, _: jnp.cos(state), readout)


def test_an_own_recurrent_model_gets_the_pull_the_long_tests_and_the_hooks(tmp_path):
    result = quietly(Config.from_preset("tracking", **QUICK, num_seeds=1, out=tmp_path), model=Counter)
    assert result.summary["final"]["val_words_length_600"] == [256]
    assert result.snapshot(42, model=Counter).activations("state_2")["state_2"].shape[1:] == (3,)


def test_long_tests_wait_for_the_last_step_and_a_resumed_run_is_the_same(tmp_path, capsys):
    whole = train(tracking(**QUICK, out=tmp_path / "whole"), figures=False)
    by_step = whole.metrics.groupby("step")[["val_acc_length_9", "val_acc_length_600"]].count()
    assert by_step.to_numpy().tolist() == [[2, 0], [2, 0], [2, 2]]
    printed = capsys.readouterr().out
    assert printed.count("  9 terms ") == 3 and printed.count("  600 terms ") == 1
    assert "  600 terms: " in printed and "on 64 held-out words" in printed
    resumed = tracking(**QUICK, out=tmp_path / "resumed")
    quietly(resumed, callback=lambda evaluation: evaluation.step == 10 and evaluation.stop())
    assert_same_run(whole.path, quietly(resumed).path)
    fork = quietly(Config(init_from=f"{whole.path}@20", steps=30, lam=0, out=tmp_path / "fork"))
    assert fork.metrics.val_loss[:2].tolist() == whole.metrics.val_loss[-2:].tolist()


def test_no_run_stops_on_the_training_length_alone_but_one_that_has_stopped_is_only_tested(tmp_path):
    easy = QUICK | {"stop_early": True, "grok_acc": 1e-9, "stop_loss": 1e9}
    assert quietly(tracking(**easy, out=tmp_path / "long")).summary["steps_done"] == 20
    short = tracking(**easy | {"test_lengths": 9}, out=tmp_path / "short")
    stopped_at = quietly(short).summary["steps_done"]
    summary = quietly(short.updated(test_lengths=(9, 600))).summary
    assert stopped_at < 20 and (summary["steps_done"], summary["final"]["val_words_length_600"]) == (
        stopped_at,
        [64] * 2,
    )


def test_a_folder_keeps_its_test_file_and_takes_no_other(tmp_path):
    test = shutil.copy(FILES / "swaps_long.csv", tmp_path)
    config = tracking(data=FILES / "swaps_short.csv", steps=10, out=tmp_path / "run")
    quietly(config)
    assert quietly(config.updated(test_data=test)).summary["final"]["val_words_length_24"] == [20, 20]
    (tmp_path / "swaps_long.csv").unlink()
    result = quietly(config.updated(steps=20))
    assert result.summary["steps_done"] == 20 and result.summary["final"]["val_words_length_24"] == [20, 20]
    result.snapshot(42).save(tmp_path / "seed.safetensors")
    assert load(tmp_path / "seed.safetensors").logits().shape == result.snapshot(42).logits().shape
    with pytest.raises(CanonrepError, match="holds another run, where --test_data is"):
        quietly(config.updated(test_data=FILES / "swaps_short.csv"))


@pytest.mark.slow
@pytest.mark.figures
def test_the_pull_is_what_carries_four_terms_to_two_thousand(tmp_path, optimized, capsys):
    settings = {"task": "A5", "num_seeds": 1, "seed": 0, "eval_samples": 512, "test_lengths": 2000}
    swept = sweep(grid(preset="tracking", lam=[0, 1], **settings), out=tmp_path)
    control, pulled = (swept.summary.set_index("lam").loc[lam] for lam in (0, 1))
    assert control.val_acc > 0.99 and control.val_acc_length_2000 < 0.1 and pulled.val_acc_length_2000 > 0.99
    assert swept.swept == ("lam",) and "Worst seed at 2,000 terms" in capsys.readouterr().out
    assert plots.accuracy_by_position(swept.runs.values()).axes[0].get_xscale() == "log"
    folder = tmp_path / pulled.condition
    assert cli.run("dissect", [str(folder)]) == 0
    heads = pd.read_csv(folder / "dissection/heads.csv")
    assert heads.tracked_distance.min() < 0.01 and set(" ".join(heads.irreps.dropna()).split()) & {
        "3a",
        "3b",
        "4a",
        "5a",
    }


@pytest.mark.slow
def test_a_file_of_two_generators_is_learned_with_no_group(tmp_path, optimized):
    result = quietly(Config.from_preset("tracking", data=FILES / "two_generators.csv", num_seeds=1, out=tmp_path))
    heads = circuits.heads(result.snapshot(42))
    assert result.summary["final"]["val_acc"] == [1] and "3" in " ".join(heads.sizes) and not any(heads.irreps)


@pytest.mark.slow
def test_labels_that_follow_no_rule_stay_at_chance(tmp_path, optimized):
    inputs, targets = np.random.RandomState(0).randint(12, size=(2, 4000, 6))
    distinct = np.unique(inputs, axis=0)
    data = {"inputs": distinct, "targets": targets[: len(distinct)]}
    final = quietly(Config.from_preset("tracking", data=data, frac=0.5, num_seeds=1, out=tmp_path)).summary["final"]
    assert final["val_acc"][0] == pytest.approx(1 / 12, abs=0.02) and final["train_acc"][0] > final["val_acc"][0]


@pytest.mark.slow
@pytest.mark.figures
@pytest.mark.parametrize(
    ("flags", "column"),
    [
        ([f"--data={FILES}/mixed_lengths.csv", "--lam=0"], "val_acc_length_8"),
        ([f"--data={FILES}/filler_token.csv", "--group=S3"], "deviation_energy"),
        ([f"--data={FILES}/three_operations.txt", "--structure=add"], "val_acc_operation_div"),
        (["--p=7", "--operations=add,(a-b)^2", "--regularizer=pull"], "val_acc_operation_2"),
    ],
    ids=["mixed", "filler", "equations", "operations"],
)
def test_a_transformer_trains_on_each_kind_of_word_and_is_dissected(flags, column, tmp_path):
    small = [f"--{name}={value}" for name, value in (MODEL | {"steps": 2, "num_seeds": 1, "batch_size": 8}).items()]
    assert cli.run("grok", [*flags, *small, f"--out={tmp_path}"]) == 0
    assert load(tmp_path).metrics[column].notna().all()
    assert cli.run("dissect", [str(tmp_path)]) == 0
    assert pd.read_csv(tmp_path / "dissection/positions.csv").spread.notna().all()


def test_a_test_file_may_not_take_over_the_columns_of_a_run_that_has_begun(tmp_path):
    words = [f"{a} {b}{rest},{(a + b) % 5}" for a in range(5) for b in range(5) for rest in ("", " 0")]
    (tmp_path / "train.csv").write_text("\n".join(["input,target", *words]))
    (tmp_path / "test.csv").write_text("input,target\n1 1 1,3\n1 1 2,4")
    config = Config(data=tmp_path / "train.csv", architecture="gru", d_model=8, lam=0, steps=0, out=tmp_path / "run")
    quietly(config)
    with pytest.raises(CanonrepError, match="holds another run, where --test_data is"):
        quietly(config.updated(test_data=tmp_path / "test.csv"))
