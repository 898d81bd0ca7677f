"""The settings of the model, the device and the schedule, and `RunConfig`, which holds all settings of a run."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, Self

from canonrep_jax import parsing
from canonrep_jax.config import hyper
from canonrep_jax.config import no_effect as when
from canonrep_jax.config.fields import Setting, declared_in, read_settings, setting
from canonrep_jax.config.method_settings import MethodSettings
from canonrep_jax.config.named_files import read_origin
from canonrep_jax.config.task_settings import FILES, unopened
from canonrep_jax.errors import SettingError
from canonrep_jax.parsing import boolean, choice, integer, positive, share

MAX_WIDTH = 2**16
MAX_LABEL = 100
MAX_ATTENDED = 2048  # the terms that a transformer is tested on, since its memory grows with their square
ACTIVATIONS = ("gelu_tanh", "gelu", "relu", "silu", "quadratic")
DIAGNOSTICS = ("norms", "rank", "gradient", "sharpness", "alignment", "dimension", "llc")
# One nβ for all runs keeps their learning coefficients comparable. From about 100 on, the sampler's steps throw some
# chains out of the minimum, and the estimate then depends on the step size.
NBETA = 30.0
BY_SAMPLE_SIZE = "n/log(n)"

PIECES_TOPIC = "Your own code, each piece as module:name"
MODEL_TOPIC = "The model"  # its settings are the fields of the modules in `models.architectures`
model_setting = partial(setting, topic=MODEL_TOPIC, step="static", unused_with=(when.OWN_MODEL,))
feedforward_setting = partial(model_setting, unused_with=(when.OWN_MODEL, when.RECURRENT))
transformer_setting = partial(model_setting, unused_with=(when.OWN_MODEL, when.MLP, when.RECURRENT))
WITHOUT_MATRIX_STATE = (when.OWN_MODEL, when.MLP, when.TRANSFORMER, when.GATED)
device_setting = partial(setting, topic="The device", step="static")
schedule_setting = partial(setting, topic="How long, and what is kept", identity=False)


def evaluation_cost(inputs: int) -> int:
    """Return an evaluation's cost in units of 40,000 inputs. A dearer one is made that many times less often."""
    return math.ceil(inputs / 40_000)


def _automatic_embed_std(config: Any) -> float:
    if config.architecture == "orthogonal":
        return 1.0
    return 1 / math.cbrt(16 * config.d_ff) if config.architecture == "gromov" else 1 / math.sqrt(config.d_model)


def _label(value: Any) -> str:
    if not isinstance(value, str | Real) or not str(value).isprintable() or len(str(value)) > MAX_LABEL:
        raise ValueError(f"it must be one line of text, of up to {MAX_LABEL} characters")
    return str(value).strip()  # an empty one takes the folder's label away


def _diagnostics(value: Any) -> tuple[str, ...]:
    """Read a list of diagnostics.

    >>> _diagnostics("LLC, norm")
    ('norms', 'llc')
    """
    synonyms = {"norm": "norms", "ranks": "rank", "gradients": "gradient", "gradient_norm": "gradient"}
    read = choice(*DIAGNOSTICS, "all", "none", synonyms=synonyms)
    named = {read(item) for item in (parsing.comma_list(value) if isinstance(value, str) else value)}
    return tuple(name for name in DIAGNOSTICS if {name, "all"} & named)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(MethodSettings):
    """Every setting of one condition, checked and in its normal form, as `resolve` makes it from a user's `Config`.

    Each field is also a flag, and `fields.Setting` says what the properties of a declaration mean.
    """

    architecture: str = model_setting(
        "transformer",
        choice("transformer", "nanda", *when.MLPS, *when.RECURRENT_MODELS),
        "transformer (the paper's), nanda (a transformer on a, b, =), the MLP of gromov or of chughtai, or a recurrent "
        "model: orthogonal (a product of matrices), gru, lstm or deltaproduct",
        jax_only=True,
    )
    activation: str = feedforward_setting(
        "gelu_tanh",
        choice(*ACTIVATIONS, synonyms={"gelu_new": "gelu_tanh", "square": "quadratic", "swish": "silu"}),
        ", ".join(ACTIVATIONS),
        jax_only=True,
    )
    normalization: str = feedforward_setting(
        "layernorm",
        choice("layernorm", "rmsnorm", "none", synonyms={"ln": "layernorm", "rms": "rmsnorm"}),
        "layernorm, rmsnorm or none",
        jax_only=True,
    )
    d_model: int = model_setting(
        128,
        integer(1, MAX_WIDTH),
        "the width of the embeddings and the residual stream",
        unused_with=(when.OWN_MODEL, when.NO_EMBEDDING, when.ORTHOGONAL),
    )
    num_heads: int = model_setting(
        4,
        integer(1, MAX_WIDTH),
        "attention heads per block, or the matrices in a recurrent state",
        unused_with=(when.OWN_MODEL, when.MLP, when.GATED),
    )
    head_size: int = model_setting(
        8,
        integer(2, 256),
        "the size of each head's square matrix in a recurrent state",
        unused_with=WITHOUT_MATRIX_STATE,
    )
    householders: int = model_setting(
        4,
        integer(1, 64),
        "DeltaProduct's steps for each token",
        unused_with=(*WITHOUT_MATRIX_STATE, when.ORTHOGONAL),
    )
    d_ff: int = model_setting(
        512, integer(1, MAX_WIDTH), "the width of the MLP", unused_with=(when.OWN_MODEL, when.ORTHOGONAL, when.GATED)
    )
    num_layers: int = transformer_setting(2, integer(1, 64), "transformer blocks")
    positions: str = transformer_setting(
        "learned",
        choice("learned", "none", synonyms={"nope": "none"}),
        "learned position embeddings, or none, with which the model takes words of any length",
        jax_only=True,
        unused_with=(when.OWN_MODEL, when.MLP, when.RECURRENT, when.NANDA),
    )
    dropout: float = feedforward_setting(0.1, share("[0, 1)"), "the dropout rate")
    tied: bool = model_setting(
        True, boolean, "read logits out through the token embeddings", unused_with=(when.OWN_MODEL, when.MLP)
    )
    readout_bias: bool = transformer_setting(False, boolean, "add a learned bias to the logits", jax_only=True)
    embed_std: float | None = model_setting(
        None,
        positive,
        "the token embeddings' initial standard deviation (auto: 1/√d_model; for gromov 1/∛(16 d_ff); and 1 for "
        "orthogonal, which divides it by the root of the number of distinct terms)",
        auto=_automatic_embed_std,
    )
    dtype: str | None = transformer_setting(
        None,
        choice("float32", "bfloat16", synonyms={"fp32": "float32", "bf16": "bfloat16"}),
        "float32 or bfloat16, for the blocks' products (auto: bfloat16 where the hardware has it)",
        unused_with=(when.OWN_MODEL_IN_BFLOAT16, when.MLP, when.RECURRENT),
    )
    layout: str | None = model_setting(
        None,
        choice("cpu", "gpu"),
        "cpu or gpu: which device the step is built for (auto: the one in use)",
        identity=False,
        unused_with=(when.OWN_MODEL, when.TORCH),
        absent="cpu",
        inherited=False,
    )

    backend: str = device_setting(
        "jax", choice("jax", "torch", synonyms={"pytorch": "torch"}), "jax, or torch for the PyTorch baseline"
    )
    deterministic: bool = device_setting(
        False, boolean, "on a GPU, use only kernels that give the same bits every time, as a CPU does", identity=False
    )
    vmap_width: int | None = device_setting(
        None,
        integer(1),
        "runs per compiled call and device (auto: as many as pay on a GPU; one on a CPU)",
        unused_with=(when.TORCH,),
        inherited=False,
    )

    init_from: Any = setting(
        None,
        read_origin,
        "RUN@STEP: begin from that run's weights, and with its settings where no other is given",
        topic="Forks",
        none_is_off=True,
    )

    steps: int = schedule_setting(30_000, integer(0), "the most steps to train for")
    stop_early: bool = schedule_setting(
        True,
        boolean,
        "stop once every seed has grokked, with a low held-out loss, and passes any tests of other lengths",
    )
    stop_loss: float | None = schedule_setting(
        None,
        positive,
        "the held-out cross-entropy that counts as low (auto: δ, or any with the squared error)",
        unused_with=(when.NO_EARLY_STOP,),
    )
    grok_acc: float = schedule_setting(0.99, share("(0, 1]"), "the accuracy that counts as memorized, and as grokked")
    eval_every: int | None = schedule_setting(
        None,
        integer(1),
        "steps between evaluations (auto: 200 for each 40,000 inputs that it measures, rounded up)",
        auto=lambda config: 200 * evaluation_cost(config.num_measured),
    )
    checkpoint_every: int | None = schedule_setting(
        None, integer(1), "steps between checkpoints (auto: 30 seconds, or more if saving is slow)"
    )
    snapshot_steps: Sequence[int] | None = schedule_setting(
        None,
        lambda value: () if str(value).strip().lower() == "none" else parsing.step_set(value),
        "the steps whose weights are kept, such as 0:5000:100, or none (auto: 0, 100, 200, 500, 1000, 2000, ...)",
        auto=lambda _: (0, *(digit * 10**power for power in range(2, 6) for digit in (1, 2, 5))),
        is_set=True,
    )
    diagnostics: Sequence[str] | None = schedule_setting(
        None,
        _diagnostics,
        f"more to measure at each evaluation: any of {','.join(DIAGNOSTICS)}, all or none (auto: the folder's)",
        step="static",
        is_set=True,
    )
    nbeta: float | str | None = schedule_setting(
        None,
        parsing.or_word(BY_SAMPLE_SIZE, positive),
        f"nβ, the inverse temperature of llc: a number, or {BY_SAMPLE_SIZE} (auto: the folder's, or {NBETA:g})",
        unused_with=(when.NO_LLC,),
        auto=lambda _: NBETA,
    )
    tensorboard: bool = schedule_setting(
        False, boolean, "also write the curves as TensorBoard's event files", inherited=False
    )
    label: str | None = schedule_setting(
        None, _label, "a name for this condition in tables and legends (auto: the folder's)", inherited=False
    )
    out: Path | str | None = schedule_setting(
        None, parsing.path, "the run folder (auto: named after the settings, under runs/)", inherited=False
    )

    hyper: Any = setting(
        None,
        hyper.read,
        "numbers for your pieces, such as alpha=0.1,beta=2",
        topic=PIECES_TOPIC,
        jax_only=True,
        none_is_off=True,
    )

    def __post_init__(self) -> None:
        if unopened(vars(self)):
            return
        read_settings(self)
        self._check_task()
        self._check_schedules()
        if self.architecture in ("nanda", *when.MLPS):
            self.form.require_table("architecture", self.architecture)
        if self.backend == "torch":
            self.form.require_table("backend", "the PyTorch baseline")
        if self.d_model % self.num_heads and self.is_transformer:
            raise SettingError("num_heads", f"{self.num_heads} does not divide d_model, {self.d_model}")
        if self.modes is not None:
            object.__setattr__(self, "modes", self.spec.mode_numbers(self.modes))

    def filled(self, values: Mapping[str, Any]) -> Self:
        """Return a copy that has these values in the place of each None."""
        missing = [name for name, value in vars(self).items() if value is None and name in values]
        return dataclasses.replace(self, **{name: values[name] for name in missing})

    def stored(self) -> dict[str, Any]:
        """Return the settings as the plain data that a folder keeps."""
        values = {name: value for name, value in vars(self).items() if name != "out"}
        for name in (*FILES, "init_from"):
            values[name] = values[name] and values[name].stored()
        return values

    @property
    def is_transformer(self) -> bool:
        return when.TRANSFORMER.holds(vars(self), ())

    @property
    def options(self) -> frozenset[str]:
        """The additions to the paper's method that are switched on."""
        return frozenset(name for name in OPTIONS if getattr(self, name))

    @property
    def inputs_per_step(self) -> int:
        return self.num_train if self.batch_size == "full" else self.batch_size


def _names(chosen: Callable[[Setting], bool]) -> tuple[str, ...]:
    return tuple(name for name, declared in SETTINGS.items() if chosen(declared))


SETTINGS = declared_in(RunConfig)
DEFAULTS = {name: declared.default for name, declared in SETTINGS.items()}
IDENTITY = _names(lambda declared: declared.identity)
STATIC = _names(lambda declared: declared.step == "static")
TRACED = _names(lambda declared: declared.step == "traced")
OPTIONS = _names(lambda declared: declared.optional)
MODEL = _names(lambda declared: declared.topic == MODEL_TOPIC)


def declaration(name: str) -> Setting:
    if name not in SETTINGS:
        raise SettingError(str(name), "there is no such setting")
    return SETTINGS[name]


def derived_defaults(config: RunConfig) -> dict[str, Any]:
    """Return the automatic values that follow from the other settings alone."""
    return {name: declared.auto(config) for name, declared in SETTINGS.items() if declared.auto}


def with_absent(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Complete a folder's settings with what it means by lacking those that are newer than it."""
    absent = {name: x.default if x.absent is None else x.absent for name, x in SETTINGS.items()}
    return {name: value for name, value in absent.items() if name != "out"} | dict(stored)


def named_setting(name: str, value: Any) -> Any:
    """Check one setting on its own, and return its normal form. A file is read."""
    return parsing.named(name, declaration(name).normal_form, value)
