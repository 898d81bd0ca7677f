"""The built-in optimizers, the scale of the initial weights, and the limits on the norms."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from helpers import DATA, TINY, as_flags, assemble, assert_same_run, inputs_of, prepared, tiny
from released_pieces import Attender, Bag, adamw

from canonrep_jax import CanonrepError, Config, cli, grid, load, sweep, train
from canonrep_jax.config.condition import Condition
from canonrep_jax.models.roles import to_arrays
from canonrep_jax.results.labels import describe
from canonrep_jax.training import optimizer
from canonrep_jax.training.custom_model import weight_shapes
from canonrep_jax.training.trainer import JaxTrainer

RATE = optax.warmup_cosine_decay_schedule(0, 0.1, 2, 8)
SCHEDULE = {"lr": 0.1, "weight_decay": 0.3, "warmup_steps": 2, "cosine_steps": 8, "clip_norm": 2}
AXES = optax.contrib.MuonDimensionNumbers(1, 0)
SHAPES = {"embedding": (5, 4), "positions": (3, 4), "readout": (5, 4)}
SHAPES |= {
    name: {"weight": shape, "bias": shape[:1]}
    for name, shape in zip("abcd", [(4, 4), (6, 4), (4, 6), (4, 4)], strict=True)
}


def muon_axes(params):
    return {name: {"weight": AXES, "bias": None} if name in "abcd" else None for name in params}


PLAIN = [
    ({"optimizer": "adamw", "beta1": 0.8}, optax.adamw(RATE, 0.8, 0.98, 1e-6, weight_decay=0.3)),
    ({"optimizer": "lion", "beta2": 0.9}, optax.lion(RATE, 0.9, 0.9, weight_decay=0.3)),
    (
        {"optimizer": "adamw", "hidden_rate": 4},
        optax.partition(
            {x: optax.adamw(lambda step, x=x: x * RATE(step), 0.9, 0.98, 1e-6, weight_decay=0.3) for x in (1, 4)},
            {name: {"weight": 4, "bias": 1} if name in "abcd" else 1 for name in SHAPES},
        ),
    ),
    ({"optimizer": "sgd"}, optax.chain(optax.add_decayed_weights(0.3), optax.sgd(RATE))),
    ({"optimizer": "sgd", "momentum": 0.9, "weight_decay": 0}, optax.sgd(RATE, momentum=0.9)),
    (
        {"optimizer": "muon", "beta1": 0.8},
        optax.contrib.muon(
            RATE,
            eps=1e-6,
            weight_decay=0.3,
            adam_b1=0.8,
            adam_b2=0.98,
            adam_weight_decay=0.3,
            muon_weight_dimension_numbers=muon_axes,
            consistent_rms=0.2,
        ),
    ),
]


@pytest.mark.parametrize(("settings", "plain"), PLAIN)
def test_each_optimizer_equals_plain_optax_on_the_same_gradients(settings, plain):
    config, definition = assemble(tiny(**SCHEDULE | settings))
    rng = np.random.default_rng(0)

    def draw(*leading):
        return jax.tree.map(
            lambda x: np.float32(rng.normal(size=(*leading, *x))), SHAPES, is_leaf=lambda x: type(x) is tuple
        )

    start, sizes = draw(), np.float32([1, 0.01, 1, 1, 0.01, 1, 1])  # on both sides of the clipping norm
    gradients = jax.tree.map(lambda g: (g.T * sizes).T, draw(7))

    def after(rule):
        def step(carry, grads):
            updates, state = rule.update(grads, carry[1], carry[0])
            return (optax.apply_updates(carry[0], updates), state), None

        return jax.lax.scan(step, (start, rule.init(start)), gradients)[0][0]

    ours = after(definition.update_rule(inputs_of(config, 0)))
    theirs = after(optax.chain(optax.clip_by_global_norm(2), plain))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-5), ours, theirs)
    assert optax.tree.norm(optax.tree.sub(ours, start)) > 0.3


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{"optimizer": "muon", "max_norm": 1}, {"optimizer": "lion"}, {"optimizer": "sgd", "momentum": 0.9}],
    ids=lambda settings: settings["optimizer"],
)
def test_each_optimizer_resumes_and_forks_bit_for_bit_and_a_sweep_compiles_once(settings, tmp_path, capsys):
    train(tiny(**settings, steps=20, out=tmp_path / "parts"))
    fork = train(Config(init_from=f"{tmp_path / 'parts'}@20", steps=40, out=tmp_path / "fork"))
    train(tiny(**settings, out=tmp_path / "parts"))
    changes = {"lr": [1e-3, 1e-2], "weight_decay": [0, 1], "init_scale": [1, 2]}
    results = sweep(grid(**TINY | settings | changes), out=tmp_path / "sweep")
    assert "8 to train in 1 compilation" in capsys.readouterr().out and results.summary.val_loss.nunique() == 16
    whole = results.run(lr=1e-3, weight_decay=0, init_scale=1)
    assert_same_run(tmp_path / "parts", whole.path)
    assert fork.summary["final"] == whole.summary["final"]


def test_optimizers_are_named_in_tables_and_legends_beside_the_users_own(tmp_path, capsys):
    flags = as_flags(TINY | {"steps": 0, "optimizer": "AdamW, muon,lion,released_pieces:adamw", "out": tmp_path})
    assert cli.run("sweep", flags) == 0
    results, names = load(tmp_path), ["adamw", "muon", "lion", "released_pieces:adamw"]
    assert results.swept == ("optimizer",) and results.summary.optimizer.unique().tolist() == names
    assert "| muon " in capsys.readouterr().out
    runs = [results.run(optimizer=name) for name in (None, "Muon", *names[2:])]
    assert describe(runs[:3])[1] == [f"optimizer {name}" for name in names[:3]]
    assert describe(runs[1:2])[0].endswith("optimizer muon") and "optimizer" not in describe(runs[:1])[0]
    assert [run.settings["optimizer"] for run in runs] == [*names[:3], None]
    assert [(run.settings["momentum"], run.settings["adam_eps"]) for run in runs[1:3]] == [(0.95, 1e-6), (None, None)]
    assert cli.run("grok", as_flags(TINY | {"optimizer": "lion", "out": runs[1].path})) == 2
    assert "--optimizer is muon, not lion" in capsys.readouterr().err


def test_trains_argument_takes_the_place_of_the_configs_optimizer():
    assert Condition.of(Config(), optimizer="Lion").config == Config(optimizer="lion").resolved
    assert (
        Condition.of(Config(optimizer="muon", momentum=0.95), optimizer="sgd").config
        == Config(optimizer="sgd").resolved
    )
    own = prepared(Config.from_preset("fast", momentum=0.95), optimizer=adamw).manifest
    assert own["custom"] == {"optimizer": "released_pieces:adamw"} and own["settings"]["optimizer"] is None


def test_a_fork_with_another_optimizer_starts_it_afresh_even_if_it_keeps_the_same_arrays(tmp_path):
    train(tiny(optimizer="sgd", momentum=0.9, steps=20, out=tmp_path / "trunk"))
    with pytest.warns(UserWarning, match="starts afresh.*another optimizer"):
        train(Config(init_from=f"{tmp_path / 'trunk'}@20", optimizer="lion", steps=21, out=tmp_path / "fork"))
    assert Config(init_from=f"{tmp_path / 'trunk'}@20", optimizer="muon").opened().momentum is None


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--optimizer=moun", "--optimizer: 'moun' is not one of adamw, muon, lion, sgd"),
        ("--momentum=0.9", "--momentum: has no effect with the optimizer adamw"),
        ("--optimizer=lion --momentum=0.9", "--momentum: has no effect with the optimizer lion"),
        ("--optimizer=lion --adam_eps=1e-8", "--adam_eps: has no effect with the optimizer lion"),
        ("--optimizer=sgd --beta2=0.9", "--beta2: has no effect with the optimizer sgd"),
        ("--optimizer=muon --backend=torch", "--optimizer: needs the jax backend"),
        ("--max_norm_of=row", "--max_norm_of: has no effect with a max_norm of 0"),
        ("--init_scale=0", "--init_scale: 0 is not positive"),
    ],
)
def test_a_bad_choice_is_refused_by_name(flags, message, tmp_path, capsys):
    assert cli.run("grok", [*flags.split(), f"--out={tmp_path / 'run'}"]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


class Lookup(nn.Module):
    @nn.compact
    def __call__(self, tokens, train):
        return self.param("table", nn.initializers.zeros, (12, 12, 12))[tokens[:, 0], tokens[:, 2]]


@pytest.mark.parametrize("settings", [{"optimizer": "muon"}, {"max_norm": 1}])
def test_what_acts_on_matrices_needs_one(settings, tmp_path):
    with pytest.raises(CanonrepError, match="matrices, and your model has none"):
        train(Config(**DATA, **settings, out=tmp_path), model=Lookup())


def test_init_scale_multiplies_every_initial_weight(tmp_path):
    plain, scaled = (train(tiny(init_scale=x, steps=0, out=tmp_path / str(x))).snapshot(42).weights for x in (1, 8))
    np.testing.assert_equal(scaled, {name: 8 * w for name, w in plain.items()})


def test_the_embeddings_and_the_vectors_have_no_limit():
    params = {
        "embedding": np.ones((3, 2)),
        "readout": np.ones((3, 2)),
        "a": {"weight": np.ones((2, 2)), "bias": np.ones(2)},
    }
    params = jax.tree.map(np.float32, params)
    for limited in (
        optimizer.limit_matrices(params, 0.5, optimizer.matrix_norms(params)),
        optimizer.limit_rows(params, 0.5**0.5),
    ):
        assert jax.tree.map(lambda w: round(float(w.max()), 6), limited) == {
            "embedding": 1,
            "readout": 1,
            "a": {"weight": 0.5, "bias": 1},
        }


class Half(nn.Module):
    @nn.compact
    def __call__(self, tokens, train):
        x = nn.Embed(14, 4, param_dtype="bfloat16")(tokens[:, 0])
        return nn.Dense(12, kernel_init=nn.initializers.zeros, bias_init=nn.initializers.ones, param_dtype="bfloat16")(
            x
        )


def test_a_models_own_dtype_stays_and_a_matrix_of_zeros_is_free_to_grow():
    config, definition = assemble(Config(**DATA, max_norm=2), model=Half(), optimizer=lambda **_: optax.sgd(1))
    trainer = JaxTrainer.alone(config, definition)
    assert np.isnan(trainer.evaluate([0], lambda _: None)["energy_in_subspace"])  # constant logits have no energy
    trainer.advance(2)
    weights = trainer.weights(trainer.everyone)
    assert {str(w.dtype) for w in weights.values()} == {"bfloat16"} and weights["Dense_0.kernel"].any()


def norms_by_step(result, axis=None, **model):
    weights = [result.snapshot(43, step, **model).weights for step in result.snapshot_steps]
    return {
        name: np.array([np.linalg.norm(each[name], axis=axis) for each in weights])
        for name, w in weights[0].items()
        if w.ndim == 2
    }


GROWING = {"lr": 0.05, "warmup_steps": 0, "steps": 12, "snapshot_steps": "0:12:1"}


@pytest.mark.parametrize(
    ("model", "limited"),
    [({}, "block_"), ({"architecture": "gromov", "d_model": 128, "num_heads": 4, "num_layers": 2}, "")],
)
def test_each_hidden_matrix_stays_within_its_multiple_after_every_step(model, limited, tmp_path):
    for name, norms in norms_by_step(train(tiny(**GROWING | model, max_norm=1.1, out=tmp_path))).items():
        if name.startswith(limited):
            assert norms.max() == pytest.approx(1.1 * norms[0], rel=1e-6), name


@pytest.mark.slow
@pytest.mark.parametrize("own", [False, True])
def test_each_hidden_row_stays_within_its_norm_after_every_step(own, tmp_path):
    settings, model = (
        GROWING | {"max_norm": 0.7, "max_norm_of": "row", "out": tmp_path},
        {"model": Attender} if own else {},
    )
    result = train(Config(**DATA | settings) if own else tiny(**settings), **model)
    for name, norms in norms_by_step(result, axis=0 if own else 1, **model).items():
        if name.endswith("bias"):
            continue
        if name.endswith(("weight", "Dense_1.kernel")):
            assert norms[1:].max() == pytest.approx(0.7, rel=1e-6), name
        else:
            assert norms[-1].max() > 0.71, name


@pytest.mark.parametrize("own", [False, True])
def test_all_rows_start_at_the_norm_and_only_the_elements_own_may_leave_it(own, tmp_path):
    settings = GROWING | {"max_norm": 0.7, "max_norm_of": "all_rows", "out": tmp_path}
    model = {"model": Attender} if own else {}
    result = train(Config(**DATA | settings) if own else tiny(**settings), **model)
    first, last = (result.snapshot(43, step, **model).weights for step in (0, 12))
    for name in first:
        axis = (0, 1) if name.endswith("out.kernel") else 0 if name.endswith("kernel") else -1
        start, end = (np.linalg.norm(each[name], axis=axis) for each in (first, last))
        np.testing.assert_allclose(start, 0.7 * first[name].any(), rtol=1e-5, err_msg=name)
        assert (end.max() > 0.70001) == name.endswith("embedding"), name


@pytest.mark.filterwarnings("ignore:the optimizer starts afresh")
@pytest.mark.parametrize("step", [6, 12])
def test_a_forks_limit_is_a_multiple_of_the_norm_at_step_0(step, tmp_path):
    trunk = train(tiny(**GROWING, init_scale=0.5, out=tmp_path / "trunk"))
    settings = {"max_norm": 1.1, "steps": 13, "snapshot_steps": [13], "out": tmp_path / "fork"}
    fork = train(Config(init_from=f"{trunk.path}@{step}", **settings))
    before, after = (norms_by_step(each)["block_0.mlp_in.weight"] for each in (trunk, fork))
    assert before[step] > 1.2 * before[0] and after[-1] == pytest.approx(1.1 * before[0], rel=1e-6)


class Tied(nn.Module):
    @nn.compact
    def __call__(self, tokens, train):
        embed = nn.Embed(14, 12)
        x = embed(tokens) + self.param("pos_emb", nn.initializers.normal(), (4, 12))[None]
        return embed.attend(nn.Dense(12)(x.sum(axis=1)))[:, :12]


class ByHand(nn.Module):
    @nn.compact
    def __call__(self, tokens, train):
        x = nn.Dense(12, name="first")(jax.nn.one_hot(tokens, 14))
        x = x + self.param("P", nn.initializers.normal(), (4, 12))[None]
        x = nn.RNN(nn.SimpleCell(8, name="cell"))(x @ self.param("W", nn.initializers.normal(), (12, 12)).T)
        return nn.Dense(32, name="head")(x[:, -1])[:, :12]


def test_hidden_matrices_are_known_by_what_they_do():
    assert assemble(Config(**DATA), model=ByHand())[1].hidden == {"W", "cell.i.kernel", "cell.h.kernel"}


def test_muon_gets_a_users_hidden_kernels_and_no_bias_embedding_or_output_layer():
    assert assemble(Config(**DATA, optimizer="muon"), model=Tied())[1].hidden == {"Dense_0.kernel"}
    _, definition = assemble(Config(**DATA, optimizer="muon", warmup_steps=0, clip_norm=0), model=Attender(12))
    random = np.random.default_rng(0)
    shapes = weight_shapes(definition.model, definition.form, 1)
    grads = jax.tree.map(lambda w: random.normal(size=w.shape).astype("float32"), shapes)
    rule = definition.optimizer(learning_rate=1.0, weight_decay=0.0)
    updates = to_arrays(rule.update(grads, rule.init(grads), grads)[0])
    by_adam = {name for name, u in updates.items() if np.allclose(abs(u), abs(u).max(), rtol=1e-2)}
    attention = {f"MultiHeadDotProductAttention_0.{name}.kernel" for name in ("query", "key", "value", "out")}
    assert updates.keys() - by_adam == attention | {"Dense_1.kernel"}
    for name in attention:
        values = np.linalg.svd(updates[name].reshape(4, 4), compute_uv=False)
        assert values[0] < 2 * values[2], name


def test_a_model_with_no_hidden_matrix_is_refused_what_acts_on_those(tmp_path):
    for setting, value in {"optimizer": "muon", "hidden_rate": 2, "max_norm": 1}.items():
        with pytest.raises(CanonrepError, match=f"^{setting}: .*none besides its embeddings and its output layer"):
            train(Config(**DATA, **{setting: value}, out=tmp_path), model=Bag)
