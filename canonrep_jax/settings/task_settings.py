"""The first settings of a `Config`: which task it is, and which of its pairs each seed trains on."""

import dataclasses
from functools import lru_cache, partial
from typing import Any

from canonrep_jax.errors import SettingError
from canonrep_jax.parsing import choice, integer, share
from canonrep_jax.settings import situations as when
from canonrep_jax.settings.fields import setting
from canonrep_jax.tasks import mask, table
from canonrep_jax.tasks.examples import Form
from canonrep_jax.tasks.groups import families
from canonrep_jax.tasks.mask_forms import PairsOfTask
from canonrep_jax.tasks.spec import (
    DEFAULT_P,
    DEFAULT_TASK,
    FOUND,
    MAX_P,
    SYNONYMS,
    TaskSpec,
    elements_of,
    group_name,
    is_formula,
    labels_of,
    modulus,
    task_name,
)
from canonrep_jax.tasks.splits import SplitRule

TASK_TOPIC = "The task"
task_setting = partial(setting, topic=TASK_TOPIC)
split_setting = partial(setting, topic="The split and the seeds")


def read_task(config: Any) -> None:
    """Make the fields that name the task agree."""
    spec = TaskSpec.of(*(getattr(config, name) for name in TaskSpec._fields))
    for name, value in spec._asdict().items():
        object.__setattr__(config, name, value)


@lru_cache(maxsize=64)
def _counts(spec: TaskSpec, rule: SplitRule) -> tuple[int, int]:
    """The training pairs, and all pairs. They are the same for every seed."""
    if rule.by_fraction_alone:
        return rule.num_train(spec.n, spec.num_pairs), spec.num_pairs
    return int(rule.split(labels_of(spec), seed=0).train_mask.sum()), spec.num_pairs


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskSettings:
    task: str = task_setting(
        DEFAULT_TASK,
        task_name,
        f"add, sub, mul or div; a formula in a and b, such as a^2+a*b+b^2; or the product in {families.FORMS}",
    )
    p: int | None = task_setting(
        DEFAULT_P,
        lambda value: None if value is None else modulus(value),
        f"the modulus, from 2 to {MAX_P}; mul and div run over its units",
        unused_with=(when.GROUP,),
    )
    # Its products are part of the run's identity through `task`, which is named after them. The file may move.
    table: Any = task_setting(
        None, table.read, "a file with your own table, in place of a task", identity=False, none_is_off=True
    )
    group: str | None = task_setting(
        None, group_name, "a group such as S5, in which the task is a word such as a*b*a^-1", none_is_off=True
    )
    structure: str | None = task_setting(
        None,
        choice("add", "mul", FOUND, synonyms=SYNONYMS | {"additive": "add", "multiplicative": "mul", "find": FOUND}),
        "the group on the classes: add, mul, or found from each seed's training pairs (auto: the task's own)",
        unused_with=(when.OWN_STRUCTURE,),
        # A formula's is settled by `read_task`. This is the one that a folder's name leaves unsaid.
        auto=lambda config: "add" if config.p and is_formula(config.task) else None,
        none_is_off=True,
    )

    frac: float = split_setting(
        0.3, share("(0, 1)"), "the share of all pairs to train on; the rest are held out", unused_with=(when.MASK,)
    )
    split: str = split_setting(
        "random",
        choice("random", "unordered", synonyms={"ordered": "random"}),
        "random, or unordered to keep (a, b) and (b, a) on the same side",
        unused_with=(when.MASK,),
    )
    train_mask: Any = split_setting(
        None, mask.read, "a file with the pairs that all seeds train on: a mask, indices or pairs", none_is_off=True
    )
    label_noise: float = split_setting(0.0, share("[0, 1]"), "the share of the training pairs that get a wrong label")
    seed: int = split_setting(42, integer(0), "the first seed; a seed decides its split, weights, batches and dropout")
    num_seeds: int = split_setting(5, integer(1, 10_000), "how many consecutive seeds to train")

    def _check_task(self) -> None:
        read_task(self)
        if self.train_mask:
            task = PairsOfTask(labels_of(self.spec), elements_of(self.spec), self.p)
            object.__setattr__(self, "train_mask", mask.fitted(self.train_mask, task))
        train, pairs = _counts(self.spec, self._rule)
        if not pairs:
            raise SettingError("task", f"{self.spec.title} is undefined for every pair")
        if not 0 < train < pairs:
            left = "nothing held out" if train else "nothing to train on"
            if self.train_mask:
                raise SettingError(
                    "train_mask", f"{self.train_mask} marks {train} of {pairs} pairs, which leaves {left}"
                )
            raise SettingError("frac", f"{self.frac} of {pairs} pairs leaves {left}")
        if self.label_noise and not round(self.label_noise * train):
            raise SettingError("label_noise", f"{self.label_noise} of {train} training pairs is none of them")

    @property
    def _rule(self) -> SplitRule:
        return SplitRule(self.frac, self.split == "unordered", self.train_mask, self.label_noise)

    @property
    def spec(self) -> TaskSpec:
        return TaskSpec(self.task, self.p, self.table, self.group, self.structure)

    @property
    def n(self) -> int:
        """The number of classes."""
        return self.spec.n

    @property
    def form(self) -> Form:
        return Form.of_table(self.n)

    @property
    def training_room(self) -> int:
        """The rows that the step keeps for training examples. They are the same for any split, which compiles once."""
        return self.n**2

    @property
    def num_train(self) -> int:
        return _counts(self.spec, self._rule)[0]

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.num_seeds)
