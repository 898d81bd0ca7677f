"""The settings of a run that follow the task's: the penalty, the optimizer and the rival methods."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from canonrep_jax import parsing
from canonrep_jax.config import no_effect as when
from canonrep_jax.config.fields import declared_in, setting
from canonrep_jax.config.task_settings import TaskSettings
from canonrep_jax.errors import SettingError
from canonrep_jax.parsing import boolean, choice, integer, non_negative, positive, share

OPTIMIZERS = ("adamw", "muon", "lion", "sgd")
MOMENTUM = {"muon": 0.95, "sgd": 0.0}  # of those that have one, by default
BEGINNING = ("embed_init", "init_scale")  # the settings that act on the initial weights alone

NO_PENALTIES = when.Situation("a lam of 0", lambda settings, _: not any(settings[name] for name in PENALTIES))
ORTHOGONAL = when.ORTHOGONAL._replace(replaced=False)  # its matrices can be neither scaled nor projected

penalty_setting = partial(setting, topic="The penalty")
weight_setting = partial(
    penalty_setting, 0.0, non_negative, is_penalty=True, step="traced", optional=True, jax_only=True
)
switch_setting = partial(penalty_setting, step="traced", jax_only=True, unused_with=(NO_PENALTIES,))
optimizer_setting = partial(setting, topic="The optimizer")
built_in_setting = partial(optimizer_setting, step="static", jax_only=True, unused_with=(when.OWN_OPTIMIZER,))
beta_setting = partial(built_in_setting, unused_with=(when.OWN_OPTIMIZER, when.SGD))
rival_setting = partial(setting, topic="Rival methods", jax_only=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MethodSettings(TaskSettings):
    # A run folder's default name lists settings in this order, so the existing ones keep their places.
    lam: float = penalty_setting(
        0.1, non_negative, "λ, the weight of the penalty; 0 turns it off", step="traced", is_penalty=True
    )
    regularizer: str = penalty_setting(
        "logits",
        choice("logits", "uncentred", "features", "scrambled", "pull", synonyms={"uncentered": "uncentred"}),
        "what λ penalizes: logits, uncentred (logits with their mean), features, scrambled (a shuffled control), or "
        "pull (the features' distance from one learned point for each class, which needs no group)",
        step="static",
        jax_only=True,
        unused_with=(when.OWN_PENALTY, when.NO_PENALTY),
    )
    embed_lam: float = weight_setting(
        "the weight of a penalty on the token embeddings outside the subspace",
        uses_group=True,
        unused_with=(when.NO_SOWN_EMBEDDING,),
    )
    embed_init: str = penalty_setting(
        "random",
        choice("random", "canonical"),
        "random, or canonical to start the elements' embeddings and the readout inside the subspace",
        step="static",
        uses_group=True,
        unused_with=(when.ORTHOGONAL,),
    )
    readout_lam: float = weight_setting("the weight of a penalty on the readout outside the subspace", uses_group=True)
    target_lam: float = weight_setting(
        "the weight of a penalty on the distance from the ideal logits in the subspace", uses_group=True
    )
    modes: Sequence[Any] | None = penalty_setting(
        None, parsing.mode_set, "the modes of the subspace, such as 1,31,43 or standard,sign (auto: V*)", is_set=True
    )
    delta: float = penalty_setting(0.02, positive, "δ, the target loss: it chooses V* and ends a run early")
    lam_from: int = switch_setting(0, integer(0), "the step at which the penalties are switched on")
    lam_until: int | None = switch_setting(
        None, integer(1), "the step at which they are switched off (default: never)", none_is_off=True
    )

    optimizer: str = built_in_setting("adamw", choice(*OPTIMIZERS), "adamw, muon, lion or sgd")
    lr: float = optimizer_setting(
        1e-3, positive, "the learning rate after warm-up", step="traced", unused_with=(when.READY_MADE_OPTIMIZER,)
    )
    weight_decay: float | None = optimizer_setting(
        None,
        non_negative,
        "the decoupled weight decay, as in AdamW (auto: 0 with the penalty, 0.01 without)",
        step="traced",
        unused_with=(when.READY_MADE_OPTIMIZER,),
        auto=lambda config: 0.0 if config.lam else 0.01,
    )
    batch_size: int | Literal["full"] = optimizer_setting(
        512, parsing.or_word("full", integer(1)), "inputs per step, drawn with replacement, or full", step="static"
    )
    loss: str = optimizer_setting(
        "cross_entropy",
        choice(
            "cross_entropy",
            "exact_cross_entropy",
            "squared_error",
            synonyms={"ce": "cross_entropy", "mse": "squared_error"},
        ),
        "cross_entropy; exact_cross_entropy, whose gradient stays exact when it is tiny; or squared_error",
        step="static",
        jax_only=True,
    )
    hidden_rate: float = built_in_setting(1.0, positive, "the hidden matrices' learning rate, as a multiple of lr")
    warmup_steps: int = built_in_setting(50, integer(0), "the steps in which the learning rate rises from zero")
    cosine_steps: int = built_in_setting(
        0, integer(0), "the step at which a cosine decay ends; 0 keeps the rate constant"
    )
    clip_norm: float = built_in_setting(1.0, non_negative, "the gradient's largest norm; 0 turns clipping off")
    beta1: float = beta_setting(0.9, share("[0, 1)"), "β₁ of Adam, also where muon uses it, and of lion")
    beta2: float = beta_setting(0.98, share("[0, 1)"), "β₂ of Adam and of lion")
    adam_eps: float = built_in_setting(
        1e-6, positive, "the ε of Adam and of muon", unused_with=(when.OWN_OPTIMIZER, when.LION, when.SGD)
    )
    momentum: float | None = built_in_setting(
        None,
        share("[0, 1)"),
        "the momentum of muon or of sgd (auto: 0.95 for muon, 0 for sgd)",
        unused_with=(when.OWN_OPTIMIZER, when.ADAMW, when.LION),
        auto=lambda config: MOMENTUM.get(config.optimizer),
    )

    grokfast: float = rival_setting(
        0.0,
        non_negative,
        "Grokfast: how much of the gradients' moving average to add, such as 2",
        step="traced",
        optional=True,
    )
    grokfast_alpha: float = rival_setting(
        0.98, share("[0, 1)"), "Grokfast: the momentum of that average", step="traced", unused_with=(when.NO_GROKFAST,)
    )
    coupled_decay: float = rival_setting(
        0.0,
        non_negative,
        "plain Adam's decay, which adds this multiple of the weights to the gradient; Grokfast's authors use 0.005",
        step="traced",
        optional=True,
    )
    orthograd: bool = rival_setting(
        False, boolean, "⊥Grad: keep each array's gradient orthogonal to its weights", step="static", optional=True
    )
    stablemax: bool = rival_setting(
        False,
        boolean,
        "train on StableMax's cross-entropy in place of softmax's",
        step="static",
        optional=True,
        unused_with=(when.SQUARED_ERROR,),
    )
    init_scale: float = rival_setting(
        1.0,
        positive,
        "Omnigrok: the factor on all initial weights",
        step="traced",
        jax_only=False,
        unused_with=(ORTHOGONAL,),
    )
    max_norm: float = rival_setting(
        0.0,
        non_negative,
        "a limit on the hidden matrices, to which they are scaled back after each step; 0 sets none",
        step="traced",
        optional=True,
        unused_with=(ORTHOGONAL,),
    )
    max_norm_of: str = rival_setting(
        "matrix",
        choice("matrix", "row", "all_rows", synonyms={"matrices": "matrix", "rows": "row"}),
        "whether max_norm limits each matrix or each row; all_rows also limits vectors, and starts every row at the "
        "limit",
        step="static",
        unused_with=(when.NO_LIMIT,),
    )

    @property
    def group_penalties(self) -> tuple[str, ...]:
        """The weights of the penalties that need a group on the classes. With the pull, λ is not among them."""
        return GROUP_PENALTIES[1:] if self.regularizer == "pull" else GROUP_PENALTIES

    def _check_schedules(self) -> None:
        if self.lam_until and self.lam_until <= self.lam_from:
            raise SettingError("lam_until", f"{self.lam_until} is not after lam_from, {self.lam_from}")
        if 0 < self.cosine_steps <= self.warmup_steps:
            raise SettingError("cosine_steps", f"{self.cosine_steps} is not after the warm-up of {self.warmup_steps}")


PENALTIES: tuple[str, ...] = tuple(name for name, x in declared_in(MethodSettings).items() if x.is_penalty)
USES_THE_GROUP = tuple(name for name, declared in declared_in(MethodSettings).items() if declared.uses_group)  # and λ
GROUP_PENALTIES = ("lam", *(name for name in PENALTIES if name in USES_THE_GROUP))
