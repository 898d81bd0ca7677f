"""A user's own code: finding it by its import path, and checking and recognizing a model."""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from canonrep_jax.config.settings import RunConfig
from canonrep_jax.errors import SettingError
from canonrep_jax.folders.manifest import Fingerprint
from canonrep_jax.models.roles import SOWN, full_name, inner_matrices, named_by, to_arrays
from canonrep_jax.tasks.examples import Form
from canonrep_jax.training.fingerprints import gradient_hash, hash_of

APPLYING = "applying it to (tokens, train=...)"
ELEMENTWISE = ("add", "sub", "mul", "div", "concatenate", "select_n")  # of JAX's primitives


@contextmanager
def blame(name: str, doing: str) -> Iterator[None]:
    """Turn whatever a user's code raises into one line that names the setting."""
    try:
        yield
    except SettingError:
        raise
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        raise SettingError(name, f"{doing} failed: {type(error).__name__}: {first_line}") from error


def require(name: str, condition: bool, problem: str) -> None:
    if not condition:
        raise SettingError(name, problem)


def imported(name: str, piece: Any) -> Any:
    with blame(name, f"importing {piece!r}"):
        return pkgutil.resolve_name(piece.strip()) if isinstance(piece, str) else piece


def load_model(model: Any, n: int) -> nn.Module:
    """Get the module from a module, from what makes one, or from the import path of either."""
    model = imported("model", model)
    with blame("model", f"calling it with num_classes={n}"):
        return model if isinstance(model, nn.Module) else model(num_classes=n)


def _abstract_inputs(form: Form, batch_size: int) -> tuple[Any, Any]:
    return jax.eval_shape(jax.random.key, 0), jax.ShapeDtypeStruct((batch_size, form.length), "int32")


def weight_shapes(model: nn.Module, form: Form, batch_size: int) -> Any:
    with blame("model", APPLYING):
        return jax.eval_shape(partial(model.init, train=False), *_abstract_inputs(form, batch_size))["params"]


def _products(program: Any, names: list[str]) -> Iterator[tuple[set[str], bool]]:
    """Yield in order the weights that multiply an activation, and whether other weights have had a part in that.

    The program's first arguments are the weights of these names, and its last is the tokens.
    """
    weights_in = {id(variable): {name} for variable, name in zip(program.jaxpr.invars, names, strict=False)}
    activations = {id(program.jaxpr.invars[-1])}
    for equation in program.eqns:
        inputs, outputs = set(map(id, equation.invars)), set(map(id, equation.outvars))
        own, earlier = (
            {name for x in part for name in weights_in.get(x, ())}
            for part in (inputs - activations, inputs & activations)
        )
        weights_in |= dict.fromkeys(outputs, own | earlier)
        if inputs & activations:
            activations |= outputs
            if own and equation.primitive.name not in ELEMENTWISE:
                yield own, bool(earlier)


def hidden_in(model: nn.Module, form: Form) -> frozenset[str]:
    """Name a user's model's hidden matrices: those that multiply an activation, but for the first and the last.

    An embedding acts on the tokens themselves, positions and biases are added, and the output layer comes last.
    """

    def apply(params: PyTree, others: Any, tokens: jax.Array) -> PyTree:
        return model.apply(others | {"params": params}, tokens, train=False)

    key, tokens = _abstract_inputs(form, 2)
    with blame("model", APPLYING):
        others = dict(jax.eval_shape(partial(model.init, train=False), key, tokens))
        params = others.pop("params")
        program = jax.make_jaxpr(apply)(params, others, tokens)
    names = [full_name(path) for path, _ in jax.tree.leaves_with_path(params)]
    matrices = inner_matrices(params)
    *earlier, (last, _) = [(set[str](), False), *_products(program, names)]
    hidden = {name for weights, is_inner in earlier if is_inner for name in weights}
    if len(last & matrices.keys()) > 1:  # a loop or a transformed module, which holds the output layer among others
        hidden |= {name for name in last & matrices.keys() if form.classes not in matrices[name].shape}
    named = {each.name for arrays in named_by(model).values() for each in arrays}
    return frozenset(hidden & matrices.keys() - named)


def check_names(model: nn.Module, form: Form, needs_them: bool) -> None:
    """Refuse names that are no arrays of the model, and the canonical start if it lacks one of the two."""
    with blame("model", "reading its embedding_name and readout_name"):
        named = named_by(model)
    if not (named or needs_them):
        return
    shapes = {name: x.shape for name, x in to_arrays(weight_shapes(model, form, 2)).items() if x.ndim == 2}
    matrices = f"its matrices are {', '.join(shapes)}"
    for role in ("embedding", "readout"):
        remedy = f'give your model the attribute {role}_name = "LAYER.ARRAY" ({matrices}), or give --embed_init=random'
        require("embed_init", role in named or not needs_them, f"the canonical start acts on the {role}; {remedy}")
        for name, axis in named.get(role, ()):
            require("model", name in shapes, f"its {role}_name is {name!r}, but {matrices}")
            problem = f"its {role} {name} has the shape {shapes[name]}, and needs a {('row', 'column')[axis]}"
            require("model", shapes[name][axis] >= form.classes, f"{problem} for each of {form.classes} classes")


def sows(model: nn.Module, form: Form, batch_size: int, name: str) -> bool:
    variables = {"params": weight_shapes(model, form, batch_size)}
    _, tokens = _abstract_inputs(form, batch_size)
    with blame("model", APPLYING):
        _, sown = jax.eval_shape(partial(model.apply, train=False, mutable="intermediates"), variables, tokens)
    return name in sown.get("intermediates", {})


def check_length(setting: str, model: nn.Module, form: Form, length: int) -> None:
    """Refuse a model whose weights, made for the run's words, cannot take those of this length."""
    variables = {"params": weight_shapes(model, form, 2)}
    _, tokens = _abstract_inputs(form._replace(length=length), 2)
    with blame(setting, f"applying your model to words of {length} terms"):
        logits = jax.eval_shape(partial(model.apply, train=False), variables, tokens)
    fits = logits.shape in ((2, form.classes), (2, length, form.classes))
    require(setting, fits, f"on two words of {length} terms, your model's logits have shape {logits.shape}")


def fingerprint_model(
    use: Callable[[jax.Array, jax.Array], PyTree],
    apply: Callable[[PyTree], jax.Array],
    params: PyTree,
    inputs: PyTree,
    names: str = "",
) -> Fingerprint:
    """Hash how a model is initialized and applied (`use`), and the gradient of `apply` in a dict of its arguments."""
    key = jax.eval_shape(jax.random.key, 0)
    arguments = {"params": params, "key": key, "inputs": inputs}
    return {"program": hash_of(jax.make_jaxpr(use)(key, inputs), names), "gradient": gradient_hash(apply, arguments)}


def inspect_model(model: nn.Module, form: Form, batch_size: int) -> tuple[Fingerprint, PyTree]:
    """Check a user's model. Return its fingerprint, and the shapes of its weights."""

    def use(key: jax.Array, tokens: jax.Array) -> PyTree:
        variables = model.init(key, tokens, train=False)
        require("model", set(variables) <= {"params", "intermediates"}, "its only variables may be params")
        return variables["params"], model.apply(variables, tokens, train=True, rngs={"dropout": key})

    def apply(given: PyTree) -> jax.Array:
        variables = {"params": given["params"]}
        rngs = {"dropout": given["key"]}
        logits, state = model.apply(variables, given["inputs"], train=True, rngs=rngs, mutable="intermediates")
        sown = [values[-1] for name, values in state.get("intermediates", {}).items() if name in SOWN]
        return jnp.stack([x.sum().astype(float) for x in (logits, *sown)])

    key, tokens = _abstract_inputs(form, batch_size)
    with blame("model", APPLYING):
        params, logits = jax.eval_shape(use, key, tokens)
        everywhere = (batch_size, form.length, form.classes)
        expected = everywhere if form.answers_everywhere else (batch_size, form.classes)
        fits = logits.shape in (expected, everywhere)
        require("model", fits, f"its logits have shape {logits.shape}, not {expected}")
        return fingerprint_model(use, apply, params, tokens, str(named_by(model) or "")), params


def check_words(model: nn.Module, config: RunConfig) -> None:
    """Try a model that has been told only the number of classes on further tokens, and on padding."""
    form = config.form
    tokens = np.full((2, form.length), form.vocabulary - 1, np.int32)
    tokens[1, 1:] = 0
    with blame("model", APPLYING):
        logits, _ = jax.jit(partial(model.init_with_output, train=False))(jax.random.key(0), tokens)
    if np.isnan(logits).any():
        problem = f"{config.spec.title} has {form.vocabulary} symbols, of which {config.n} are classes"
        remedy = f"embed {form.vocabulary} tokens"
        raise SettingError("model", f"its logits are NaN for the token {form.vocabulary - 1}; {problem}, so {remedy}")
    if form.mixed and not np.allclose(logits[0, 0], logits[1, 0], atol=1e-5):
        problem = "its logits depend on later terms, so the padding of shorter words would change them"
        raise SettingError("model", f"{problem}; make it causal, or train on one length")
