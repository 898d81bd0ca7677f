"""Training on words, with all that works for a table."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import MODEL, assemble, inputs_of

from canonrep_jax import CanonrepError, Config, circuits, grid, load, make_task, plots, sweep, train
from canonrep_jax.canonical.seed_task import SeedTask
from canonrep_jax.config.condition import Condition
from canonrep_jax.launch.sweep_plan import make_plan
from canonrep_jax.results import summary
from canonrep_jax.tasks.words import Words
from canonrep_jax.training import job, step
from canonrep_jax.training.trainer import JaxTrainer

DATA = {"p": 11, "modes": "1,3", "batch_size": 16, "num_seeds": 2, "steps": 20, "eval_every": 10}
RUNNING = DATA | {"length": 6, "answers": "all", "samples": 300, "sparse_share": 0.5, "eval_samples": 700}
WORDS = RUNNING | MODEL | {"positions": "none", "test_lengths": 9, "target_lam": 0.01, "dtype": "float32"}


def words(**changes):
    return Config(**WORDS | changes)


def rows(tokens):
    return set(map(tuple, tokens.tolist()))


class Recurrent(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, tokens, train):
        x = nn.Embed(self.num_classes, 8)(tokens)
        states = jnp.tanh(jnp.cumsum(x, axis=1))
        self.sow("intermediates", "features", states)
        return nn.Dense(self.num_classes)(states)


class OfOperands(nn.Module):
    """The same function of a and b, whether they come as a table's pair or as a word. It is partly right."""

    num_classes: int

    @nn.compact
    def __call__(self, tokens, train):
        a, b, n = tokens[:, 0], tokens[:, tokens.shape[1] // 2], self.num_classes
        noise = self.param("noise", nn.initializers.normal(1), (n, n, n))
        return noise[a, b] + 2 * jnp.cos(2 * jnp.pi * ((a + b)[:, None] - jnp.arange(n)[None]) / n)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return train(words(snapshot_steps=10, out=tmp_path_factory.mktemp("words")), verbose=False, figures=False)


def test_words_of_two_terms_have_the_metrics_of_the_table(tmp_path):
    def noise(batch):
        return {"first": batch.logits[:, 0]}

    table, of_words = (
        train(Config(**DATA, length=length, out=tmp_path / str(length)), model=OfOperands, metrics=noise, verbose=False)
        for length in (None, 2)
    )
    assert list(table.metrics) == list(of_words.metrics)
    assert 0.1 < table.metrics.val_acc_with_twin.mean() < 0.9
    np.testing.assert_allclose(of_words.metrics, table.metrics, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(of_words.spectrum["amplitude"], table.spectrum["amplitude"], atol=1e-5)


@pytest.mark.parametrize("layout", ["cpu", "gpu"])
@pytest.mark.parametrize("length", [3, 7])
def test_an_answer_depends_on_every_earlier_token_and_on_no_later_one(length, layout):
    model = assemble(words(length=length, layout=layout, num_layers=2, positions="learned", test_lengths=None))[1].model
    tokens = np.random.RandomState(0).randint(10, size=(1, length))
    tokens = np.concatenate([tokens, tokens + np.eye(length, dtype=int)])  # then with each position changed

    @jax.jit
    def logits(tokens):
        return model.apply(model.init(jax.random.key(0), tokens, train=False), tokens, train=False)

    same, *changed = np.asarray(logits(tokens))
    moved = np.abs(np.array(changed) - same).max(axis=-1)  # [changed position, answer]
    assert (moved[np.triu_indices(length)] > 1e-4).all()
    assert moved[np.tril_indices(length, -1)].max() < 1e-6


def test_long_attention_has_the_same_gradient_and_dropout_in_both_layouts():
    model, tokens = assemble(words())[1].model, jnp.int32(np.random.RandomState(0).randint(11, size=(5, 6)))
    key = jax.random.key(0)

    def gradient(layout):
        def loss(variables):
            return jnp.sin(model.clone(layout=layout).apply(variables, tokens, True, rngs={"dropout": key})).sum()

        return jax.flatten_util.ravel_pytree(jax.grad(loss)({"params": model.init(key, tokens, False)["params"]}))[0]

    cpu, gpu = jax.jit(lambda: (gradient("cpu"), gradient("gpu")))()
    np.testing.assert_allclose(gpu, cpu, atol=1e-5 * np.abs(cpu).max())


def test_the_step_is_the_same_program_at_any_length():
    def operations(length):
        config, definition = assemble(words(length=length, test_lengths=None))
        run = inputs_of(config, 0)
        state = jax.eval_shape(partial(step.init, definition), run)
        return str(jax.make_jaxpr(partial(step.step, definition))(run, run.basis, state)).count(" = ")

    assert operations(8) == operations(80)


def test_the_metrics_are_those_of_the_snapshots_logits(result):
    snapshot, last = result.snapshot(43), result.metrics.iloc[-1]
    tokens, logits = snapshot.tokens, snapshot.logits()
    np.testing.assert_array_equal(snapshot.labels, np.cumsum(tokens, axis=1) % 11)
    right = logits.argmax(axis=-1) == snapshot.labels
    for part, inputs in (("train", snapshot.train_mask), ("val", snapshot.held_out)):
        np.testing.assert_allclose(result.spectrum[f"{part}_acc_by_position"][-1, 1], right[inputs].mean(axis=0), 1e-5)
        assert last[f"{part}_acc"] == pytest.approx(right[inputs, -1].mean())
    assert result.spectrum["position"].tolist() == [1, 2, 3, 4, 5, 6]
    losses = -jax.nn.log_softmax(logits[:, -1])[np.arange(len(tokens)), snapshot.labels[:, -1]]
    assert last.val_loss == pytest.approx(float(losses[snapshot.held_out].mean()), rel=1e-5)
    share = 300 / 11**6
    assert last.population_loss == pytest.approx(share * last.train_loss + (1 - share) * last.val_loss, rel=1e-5)

    (longer,) = snapshot._of.dataset().tests[9].pieces()
    guesses = snapshot.logits(longer)[:, -1].argmax(axis=-1)
    assert last.val_acc_length_9 == pytest.approx((guesses == longer.sum(axis=1) % 11).mean())


def test_the_plainly_written_transformer_agrees_on_words(result):
    snapshot = result.snapshot(42)
    found = snapshot.activations("features", "block_0.attention", tokens=snapshot.tokens[:5])
    assert found["block_0.attention"].shape == (5, 2, 6, 6)
    np.testing.assert_allclose(found["features"] @ snapshot.weights["embedding"].T, snapshot.logits()[:5], atol=1e-4)


def test_held_out_labels_change_no_weight_and_training_labels_do(result, monkeypatch, tmp_path):
    trained_on, true_labels = rows(SeedTask(words(), 42).dataset().tokens), Words.labels

    def weights_with_wrong_labels(is_wrong, out):
        def labels(self, tokens):
            wrong = np.array([is_wrong(tuple(word)) for word in tokens.tolist()], np.int16)
            return (true_labels(self, tokens) + wrong[:, None]) % 11

        monkeypatch.setattr(Words, "labels", labels)
        return train(words(out=tmp_path / out), verbose=False).snapshot(42).weights["embedding"]

    weights = result.snapshot(42).weights["embedding"]
    np.testing.assert_array_equal(weights_with_wrong_labels(lambda word: word not in trained_on, "held-out"), weights)
    assert not np.array_equal(weights_with_wrong_labels(trained_on.__contains__, "training"), weights)


def test_batches_have_the_curriculums_share_of_each_level_and_every_training_word():
    run = inputs_of(assemble(words(sparse_share=0.6))[0], 0)
    drawn = np.asarray(step.draw_rows(jax.device_put(run), jax.random.key(0), 50_000))
    assert set(drawn) == set(range(300))
    levels = np.searchsorted(np.cumsum(run.curriculum.sizes), drawn, side="right")
    np.testing.assert_allclose(np.bincount(levels) / len(drawn), [0.4, *[0.12] * 5], atol=0.01)


@pytest.mark.parametrize("task", ["add", "S4"])
def test_the_target_is_corollary_1s_logits_and_adds_their_squared_distance(task):
    config, definition = assemble(Config(task=task, lam=0, target_lam=0.5, batch_size=3, **MODEL))
    run, group = inputs_of(config, 0), make_task(task)
    irreps, modes = group.irreps, list(config.modes)
    amplitude = run.target_logits[0, 0]
    quotients = np.argsort(group.labels, axis=0).T  # [y, c]: the g with g·y = c
    np.testing.assert_allclose(
        run.target_logits, amplitude * irreps.characters[modes].mean(axis=0)[quotients], atol=1e-4
    )
    losses = [-jax.nn.log_softmax(run.target_logits[0] * A / amplitude)[0] for A in (amplitude, amplitude - 1)]
    assert losses[0] <= config.delta < losses[1]

    labels = jnp.array([[1], [2], [5]])
    logits = run.target_logits[labels[:, 0]] + 7 + 2 * irreps.basis[:, -1].astype(np.float32)
    outputs = step.Outputs(jnp.asarray(logits), None, None, None)
    batch = step.batch_of(
        jax.device_put(run), jnp.eye(group.n), {}, jnp.int32(0), jnp.zeros((3, 4), int), labels, outputs
    )
    total, info = definition.objective(jax.device_put(run), batch)
    assert float(total - info.loss) == pytest.approx(0.5 * 2**2, rel=1e-3)


def test_a_model_that_knows_only_the_sign_is_right_in_the_quotient(monkeypatch):
    task = make_task("S4")
    signs = jnp.asarray(task.irrep_matrices("sign")[:, 0, 0], jnp.float32)

    class Sign(nn.Module):
        @nn.compact
        def __call__(self, tokens, train):
            return self.param("scale", nn.initializers.ones, ()) * jnp.outer(signs[tokens].prod(axis=1), signs)

    monkeypatch.setattr(JaxTrainer, "needs", ())
    trainer = JaxTrainer.alone(*assemble(Config(task="S4", length=5, samples=99, num_seeds=1), model=Sign()))
    row = trainer.evaluate([0], lambda _: None)
    assert row["val_quotient_acc"] == 1
    assert row["val_acc"] == pytest.approx(1 / 12, abs=0.02)


def test_own_pieces_get_a_row_for_each_answer(tmp_path):
    def late_deviation(batch):
        assert batch.logits.shape == (16 * 6, 11) and batch.features.shape == (16 * 6, 8)
        return (batch.position * (batch.deviation**2).sum(axis=1)).mean()

    def checks(batch):
        so_far = jnp.where(jnp.arange(6)[None] <= batch.position[:, None], batch.tokens, 0).sum(axis=1)
        return {"agrees": so_far % 11 == batch.labels, "position": batch.position}

    config = Config(**RUNNING, test_lengths=9, out=tmp_path)
    result = train(config, model=Recurrent, penalty=late_deviation, metrics=checks, verbose=False)
    assert result.metrics[["custom_val_agrees", "custom_train_position"]].mean().tolist() == pytest.approx([1, 5])
    assert result.metrics.val_acc_length_9.notna().all()
    assert result.snapshot(42, model=Recurrent).logits([[1, 2]]).shape == (1, 2, 11)

    config, definition = assemble(config, model=Recurrent(11))
    run = jax.device_put(inputs_of(config, 0))
    tokens, labels, _ = step.draw(definition, run, jnp.int32(0))
    outputs = step.Outputs(jax.nn.one_hot(labels, 11), None, None, None)
    batch = step.batch_of(run, run.basis, {}, jnp.int32(0), tokens, labels, outputs)
    assert checks(batch)["agrees"].all() and (batch.logits.argmax(axis=1) == batch.labels).all()


def test_a_fork_begins_as_its_trunk_and_holds_out_nothing_that_an_ancestor_has_answered(result, tmp_path):
    same = train(Config(init_from=f"{result.path}@20", steps=30, out=tmp_path / "same"), verbose=False)
    np.testing.assert_array_equal(same.metrics.iloc[:2], result.metrics.iloc[-2:])

    shorter = train(Config(init_from=f"{result.path}@20", length=3, samples=9, steps=21, out=tmp_path / "short"))
    beginnings, snapshot = rows(SeedTask(words(), 42).dataset().tokens[:, :3]), shorter.snapshot(42)
    assert snapshot.held_out.sum() == 700
    assert not rows(snapshot.tokens[snapshot.held_out]) & beginnings

    with pytest.raises(CanonrepError, match="another architecture: it takes words"):
        train(Config(init_from=f"{result.path}@20", length=None, samples=50, steps=30, out=tmp_path / "table"))


def test_the_group_is_found_from_neighbouring_answers(tmp_path):
    found = train(words(structure="found", modes=None, steps=0, out=tmp_path), verbose=False)
    assert found.summary["found_group"] == ["cyclic:11"] * 2


@pytest.mark.slow
@pytest.mark.figures
def test_a_sweep_has_words_and_draws_their_positions(tmp_path):
    swept = sweep(grid(**WORDS | {"samples": [300, 200]}), out=tmp_path, verbose=False)
    assert swept.swept == ("samples",) and swept.summary.val_acc_length_9.notna().all()
    first, second = swept.runs.values()
    assert (first.path / "positions.png").exists()
    assert "length 6" in plots.learning_curves(first).get_suptitle()
    (ax,) = plots.accuracy_by_position([first, second]).axes
    means = [line.get_ydata() for line in ax.lines if line.get_marker() == "o"]
    np.testing.assert_allclose(means[1], second.spectrum["val_acc_by_position"][-1].mean(axis=0), rtol=1e-6)


def test_the_samples_that_a_preset_drops_are_no_axis_of_a_sweep(tmp_path):
    plan = make_plan(Condition.sharing(grid(preset="sequence", length=[2, 3, 4], eval_samples=[50, 900])), tmp_path)
    assert (len(plan.entries), summary.swept(plan.entries)) == (6, ("length", "eval_samples"))


def test_an_own_model_is_not_charged_for_a_transformers_attention(monkeypatch):
    monkeypatch.setattr("canonrep_jax.training.hardware.memory_limit", lambda: 2**32)
    config = Config(task="S3", length=512, answers="all", samples=2000).resolved
    job.automatic_values(config, own_model=True)
    with pytest.raises(CanonrepError, match="batch_size: the job needs"):
        job.on_this_device(config)


def test_what_needs_two_operands_says_so(result):
    snapshot = load(result.path).snapshot(42)
    for call in (snapshot.torch_model, snapshot.to_transformer_lens, partial(circuits.analyze, snapshot)):
        with pytest.raises(CanonrepError, match="needs a table of two operands"):
            call()
    with pytest.raises(CanonrepError, match=r"tokens: they must be .* from 0 to 10"):
        snapshot.logits([[1, 11]])


@pytest.mark.parametrize(
    ("settings", "pieces", "problem"),
    [
        (WORDS | {"positions": "learned"}, {}, "test_lengths: learned positions .* --positions=none"),
        (RUNNING, {"model": OfOperands}, r"model: its logits have shape \(16, 11\), not \(16, 6, 11\)"),
        (WORDS | {"split": "unordered"}, {}, "split: has no effect"),
        (WORDS | {"frac": 0.5}, {}, "frac: has no effect with a number of samples"),
        (DATA | {"answers": "all"}, {}, "answers: has no effect with a task that is given no length"),
        (DATA | {"sparse_share": 0.5}, {}, r"sparse_share: has no effect with a table of pairs \(give a length\)"),
        (
            WORDS | {"length": 512, "test_lengths": None, "samples": 10**7, "num_seeds": 50},
            {},
            "samples: the job needs",
        ),
        (WORDS | {"length": 512, "test_lengths": None, "batch_size": 10**6}, {}, "batch_size: the job needs"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(settings, pieces, problem, tmp_path):
    with pytest.raises(CanonrepError, match=problem):
        train(Config(**settings, out=tmp_path / "run"), **pieces)
    assert not (tmp_path / "run").exists()


def test_the_presets_control_makes_no_use_of_the_group_and_keeps_the_data():
    canonical, control = (vars(Config.from_preset("sequence", length=8, **x)) for x in ({}, {"lam": 0}))
    differing = {name: x for name, x in control.items() if x != canonical[name]}
    assert differing == {"lam": 0, "embed_lam": 0, "target_lam": 0, "embed_init": "random"}
    for few in ({"length": 2}, {"length": 3, "frac": 0.01}, {}):
        assert Config.from_preset("sequence", **few).samples is None


def test_no_run_and_no_fork_goes_on_at_a_rate_of_zero_unasked(tmp_path):
    assert [Config.from_preset("sequence", steps=steps).cosine_steps for steps in (10, 9000)] == [3000, 9000]
    train(words(warmup_steps=1, cosine_steps=2, steps=2, out=tmp_path / "trunk"), verbose=False)
    with pytest.raises(CanonrepError, match=r"cosine_steps: the rate of .* is zero from step 2"):
        train(Config(init_from=f"{tmp_path / 'trunk'}@2", out=tmp_path / "fork"))
