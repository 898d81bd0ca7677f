"""The first settings of a run: which task it is, and which of its inputs each seed trains on."""

import dataclasses
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import lru_cache, partial
from numbers import Integral
from pathlib import Path
from typing import Any

from canonrep_jax.config import no_effect as when
from canonrep_jax.config.fields import declared_in, setting
from canonrep_jax.errors import SettingError
from canonrep_jax.parsing import choice, integer, integer_set, several, share
from canonrep_jax.tasks import data_file, groups, mask, table
from canonrep_jax.tasks.examples import MAX_LENGTH, MAX_SAMPLES, MAX_TEST_LENGTH, Form
from canonrep_jax.tasks.listed_words import AnyWords, words_of
from canonrep_jax.tasks.mask import PairsOfTask
from canonrep_jax.tasks.spec import (
    DEFAULT_P,
    DEFAULT_TASK,
    FOUND,
    MAX_P,
    TaskSpec,
    elements_of,
    labels_of,
    modulus,
)
from canonrep_jax.tasks.splits import SplitRule
from canonrep_jax.tasks.task import SYNONYMS, group_name, is_formula, operation_list, task_name
from canonrep_jax.tasks.words import roughly

EVAL_SAMPLES = 4096  # an accuracy of 99% is then known to within 0.16 points, as one standard error
TASK_TOPIC = "The task"
task_setting = partial(setting, topic=TASK_TOPIC)
file_setting = partial(task_setting, none_is_off=True, is_file=True)
word_setting = partial(task_setting, unused_with=(when.DATA, when.NO_LENGTH), none_is_off=True)
split_setting = partial(setting, topic="The split and the seeds")


def unopened(settings: Mapping[str, Any]) -> list[str]:
    """Return the names of the settings that are still only a path."""
    files = [name for name in FILES if isinstance(settings.get(name), Path)]
    origin = settings.get("init_from")
    return [*files, "init_from"] if origin and not origin.id else files


def _automatic_eval_samples(form: Form) -> int:
    return min(form.vocabulary**2, MAX_SAMPLES) if form.length == 2 else EVAL_SAMPLES


def _test_lengths(value: Any) -> tuple[int, ...] | None:
    return tuple(map(integer(2, MAX_TEST_LENGTH), integer_set(0)(value))) or None


def _term(name: Any) -> str:
    if not isinstance(name, str | Integral):
        raise ValueError(f"{name!r} is no element's name or number")
    return str(name).strip(" []")


def _terms(value: Any) -> tuple[str, ...]:
    items = value.split(",") if isinstance(value, str) else value
    names = several(_term)(items)
    if len(names) < 2:
        raise ValueError("name two or more elements; --generators takes a number of them")
    return tuple(sorted(names))


@lru_cache(maxsize=64)
def _counts(spec: TaskSpec, rule: SplitRule) -> tuple[int, int]:
    """Count the training pairs, and all pairs. The counts are the same for every seed."""
    if rule.by_fraction_alone:
        return rule.num_train(spec.n, spec.num_pairs), spec.num_pairs
    return int(rule.split(labels_of(spec), seed=0).train_mask.sum()), spec.num_pairs


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskSettings:
    task: str = task_setting(
        DEFAULT_TASK,
        task_name,
        f"add, sub, mul or div; a formula such as a^2+a*b+b^2 or a+b+c; or the product in {groups.FORMS}",
    )
    p: int | None = task_setting(
        DEFAULT_P,
        lambda value: None if value is None else modulus(value),
        f"the modulus, from 2 to {MAX_P}; mul and div run over its units",
        unused_with=(when.GROUP,),
    )
    # What these files hold is part of the run's identity through `task`, which is named after it. So they may move.
    table: Any = file_setting(None, table.read, "a file with your own table, in place of a task", identity=False)
    data: Any = file_setting(
        None, data_file.read, "a file of your own words, with their inputs and targets", identity=False
    )
    test_data: Any = file_setting(
        None,
        partial(data_file.read, setting="test_data"),
        "a file of words to test on, with an accuracy for each of its lengths (auto: the folder's)",
        identity=False,
        unused_with=(when.PAIRS,),
    )
    group: str | None = task_setting(
        None, group_name, "a group such as S5, in which the task is a word such as a*b*a^-1", none_is_off=True
    )
    structure: str | None = task_setting(
        None,
        choice("add", "mul", FOUND, synonyms=SYNONYMS | {"additive": "add", "multiplicative": "mul", "find": FOUND}),
        "the group on the classes: add, mul, or found from each seed's training pairs (auto: the task's own)",
        unused_with=(when.OWN_STRUCTURE,),
        # A formula's is settled by `TaskSpec.of`. This is the one that a folder's name leaves unsaid.
        auto=lambda config: "add" if config.p and is_formula(config.task) else None,
        none_is_off=True,
    )
    length: int | None = task_setting(
        None,
        integer(2, MAX_LENGTH),
        "train on words of this many terms, whose product is the answer",
        unused_with=(when.DATA, when.OPERATOR),
        none_is_off=True,
    )
    min_length: int | None = word_setting(None, integer(1, MAX_LENGTH), "mix all lengths from this one up to length")
    generators: int | None = word_setting(
        None,
        integer(2, groups.MAX_ORDER),
        "draw the terms from this many random elements that generate the group",
        unused_with=(when.DATA, when.NO_LENGTH, when.TERMS),
    )
    terms: Sequence[str] | None = word_setting(
        None, _terms, "draw the terms from these elements, such as 21345,23451 in S5", is_set=True
    )
    operations: Sequence[str] | None = word_setting(
        None,
        operation_list,
        "several operations on the task's elements, each with its own token, such as add,sub,div",
        unused_with=(when.DATA,),
        is_set=True,
    )
    answers: str = task_setting(
        "last",
        choice("last", "all"),
        "last, or all for the running product at every position",
        unused_with=(when.DATA, when.NO_LENGTH),
    )
    test_lengths: Sequence[int] | None = word_setting(
        None,
        _test_lengths,
        f"longer words to test on, such as 16,1e4; those past {MAX_LENGTH} terms are tested only at the last step",
        step="static",
        identity=False,
        is_set=True,
    )

    frac: float = split_setting(
        0.3,
        share("(0, 1]"),
        "the share of all inputs to train on; the rest are held out, and 1 needs a test_data",
        unused_with=(when.MASK, when.SAMPLES),
    )
    samples: int | None = split_setting(
        None,
        integer(1, MAX_SAMPLES),
        "the number of distinct inputs to train on, instead of frac",
        unused_with=(when.MASK,),
        none_is_off=True,
    )
    sparse_share: float = split_setting(
        0.0,
        share("[0, 1]"),
        "the input curriculum: the share of the training words in which some terms are the identity",
        optional=True,
        unused_with=(when.DATA, when.PAIRS, when.OPERATOR, when.MIXED, when.TERMS, when.GENERATORS),
    )
    eval_samples: int | None = split_setting(
        None,
        integer(1, MAX_SAMPLES),
        f"how many held-out and training words are measured (auto: {EVAL_SAMPLES:,}, or all of two terms)",
        unused_with=(when.PAIRS,),
        auto=lambda config: config.words and _automatic_eval_samples(config.form),
    )
    split: str = split_setting(
        "random",
        choice("random", "unordered", synonyms={"ordered": "random"}),
        "random, or unordered to keep (a, b) and (b, a) on the same side",
        unused_with=(when.MASK, when.SAMPLES, when.WORDS),
    )
    train_mask: Any = split_setting(
        None,
        mask.read,
        "a file with the pairs that all seeds train on: a mask, indices or pairs",
        unused_with=(when.WORDS,),
        none_is_off=True,
        is_file=True,
    )
    label_noise: float = split_setting(0.0, share("[0, 1]"), "the share of the training inputs that get a wrong label")
    seed: int = split_setting(42, integer(0), "the first seed; a seed decides its split, weights, batches and dropout")
    num_seeds: int = split_setting(5, integer(1, 10_000), "how many consecutive seeds to train")

    def _check_task(self) -> None:
        spec = TaskSpec.of(*(getattr(self, name) for name in TaskSpec._fields))
        for name, value in spec._asdict().items():  # so that the settings which name the task agree
            object.__setattr__(self, name, value)
        if self.words:
            self._check_words()
        elif self.train_mask:
            task = PairsOfTask(labels_of(self.spec), elements_of(self.spec), self.p)
            object.__setattr__(self, "train_mask", mask.fitted(self.train_mask, task))
        self._check_split()

    def _check_words(self) -> None:
        spec, length = self.spec, self.form.length
        if self.length and (shortest := min(self.test_lengths or [MAX_LENGTH + 1])) <= length:
            raise SettingError("test_lengths", f"{shortest} is not longer than the length, {length}")
        if self.length and self.min_length and self.min_length >= length:
            raise SettingError("min_length", f"{self.min_length} is not shorter than the length, {length}")
        if self.test_data and (both := set(self.test_data.lengths).intersection(self.test_lengths or ())):
            raise SettingError("test_lengths", f"{self.test_data} has words of {min(both)} terms already")
        if spec.searched and self.form.vocabulary > spec.n:
            raise SettingError("structure", "the search takes no operators and no fillers among the terms")
        if spec.searched and length > 2 and self.form.answers == 1:
            problem = "the search reads a table's cells from neighbouring answers"
            raise SettingError("structure", f"{problem}, so it needs an answer at every position")

    def _check_split(self) -> None:
        train, inputs = self.num_train, self.num_inputs
        noun = "input" if self.words else "pair"
        everything = f"{roughly(inputs)} {noun}s"
        if not inputs:
            raise SettingError("task", f"{self.spec.title} is undefined for every {noun}")
        if self.words and train > MAX_SAMPLES:
            problem = f"{self.frac} of {everything} is over the limit of {MAX_SAMPLES:,}"
            raise SettingError("frac", f"{problem}; give a number in its place, such as --samples=20000")
        if self.words and self.test_data and train == inputs:
            self._check_test_data_is_held_out(self.words)
        elif not 0 < train < inputs:
            left = "nothing held out" if train else "nothing to train on"
            if self.train_mask and not self.words:
                problem = f"{self.train_mask} marks {train} of {everything}"
                raise SettingError("train_mask", f"{problem}, which leaves {left}")
            if self.samples:
                raise SettingError("samples", f"{self.spec.title} has {everything}, so {train:,} leaves {left}")
            raise SettingError("frac", f"{self.frac} of {everything} leaves {left}")
        for name in ("label_noise", "sparse_share"):
            if (part := getattr(self, name)) and not round(part * train):
                raise SettingError(name, f"{part} of {train} training {noun}s is none of them")

    def _check_test_data_is_held_out(self, words: AnyWords) -> None:
        """With all inputs trained on, `val_acc` is measured on the test words that are like them."""
        test, amount = self.test_data, "samples" if self.samples else "frac"
        remedy = "hold some training words out, as with --frac=0.9"
        if not set(test.lengths).intersection(words.lengths):
            raise SettingError(amount, f"nothing is held out, and {test} has only other lengths; {remedy}")
        if words.form.answers > 1 and test.answers == 1:
            raise SettingError(amount, f"nothing is held out, and {test} has only the last answers; {remedy}")

    @property
    def split_rule(self) -> SplitRule:
        return SplitRule(self.frac, self.split == "unordered", self.train_mask, self.label_noise, self.samples)

    @property
    def words(self) -> AnyWords | None:
        """None for a table."""
        return words_of(self.spec, vars(self))

    @property
    def tested_lengths(self) -> tuple[int, ...]:
        """Those of `test_lengths` and of `test_data`."""
        return tuple(sorted([*(self.test_lengths or ()), *(self.test_data.lengths if self.test_data else ())]))

    @property
    def spec(self) -> TaskSpec:
        if waiting := unopened(vars(self)):
            raise SettingError(waiting[0], "it has not been opened yet; ask the config that `opened()` returns")
        return TaskSpec(self.task, self.p, self.table, self.group, self.structure, self.data)

    @property
    def n(self) -> int:
        """The number of classes."""
        return self.spec.n

    @property
    def form(self) -> Form:
        return words.form if (words := self.words) else Form.of_table(self.n)

    @property
    def training_room(self) -> int:
        """The rows that the step keeps for training examples. A table has room for any split, and compiles once."""
        return self.num_train if self.words else self.n**2

    @property
    def num_inputs(self) -> int:
        """Those that have a label."""
        return words.count if (words := self.words) else _counts(self.spec, self.split_rule)[1]

    @property
    def num_train(self) -> int:
        if not self.words:
            return _counts(self.spec, self.split_rule)[0]
        return self.samples or round(Fraction(repr(self.frac)) * self.num_inputs)

    @property
    def measured_of_each_part(self) -> int:
        """`eval_samples`, or its automatic value."""
        return self.eval_samples or _automatic_eval_samples(self.form)

    @property
    def num_measured(self) -> int:
        """The inputs that an evaluation goes through, at most."""
        return min(2 * self.measured_of_each_part, self.num_inputs) if self.words else self.n**2

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.num_seeds)


FILES = tuple(name for name, declared in declared_in(TaskSettings).items() if declared.is_file)
