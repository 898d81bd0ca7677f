"""The transformer's trainer: it holds a pack of runs on the devices, and calls the compiled programs on them."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any, Protocol, Self

import jax
import numpy as np
from jaxtyping import PyTree

from canonrep_jax.canonical.evaluation import Target
from canonrep_jax.canonical.seed_task import SeedTask, seed_tasks
from canonrep_jax.canonical.subsets import subset_columns
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.errors import SettingError
from canonrep_jax.folders.history import Arrays, prefixed, section
from canonrep_jax.models.roles import from_arrays, to_arrays, unwrap_keys, wrap_keys
from canonrep_jax.tasks.examples import MAX_LENGTH, LengthTest
from canonrep_jax.tasks.sampling import of_length
from canonrep_jax.training import hardware
from canonrep_jax.training.diagnostics import Sample, left_empty, warn_of_empty
from canonrep_jax.training.evaluate import blank_if_diverged, evaluate_stack
from canonrep_jax.training.job import run_inputs
from canonrep_jax.training.length_tests import correct_of_stack, num_calls
from canonrep_jax.training.packing import stacks_for
from canonrep_jax.training.programs import EVALUATION, Programs, on_sample
from canonrep_jax.training.stacks import RunStacks, stack_trees, take
from canonrep_jax.training.step import MAX_STEPS_PER_CALL, RunInputs, State, StepDefinition, StepMetrics

FRESH = "fresh_optimizer"  # marks a fork's first state, if that has only its step and its weights


Poll = Callable[[float], None]  # takes the share done of a long activity, and raises to abandon it


class Trainer(Protocol):
    """What the host's loop drives: the seeds of a pack, numbered one condition after another."""

    max_steps_per_call: int
    steps_per_block: int  # a call costs as much as the next multiple of these

    def start(self, saved: Sequence[Arrays | None], poll: Poll) -> None:
        """Get each run ready, from the beginning or from its part of what `state` gave."""

    def advance(self, count: int) -> Arrays:
        """Train all runs, and return each step's metrics as [count, runs]."""

    def work_ahead(self, count: int) -> bool:
        """Say whether it has begun the steps that `advance(count)` will probably ask for. No result changes."""
        return False

    def evaluate(self, runs: Sequence[int], poll: Poll) -> Arrays:
        """Measure, as numbers [runs] and spectra [runs, modes], which may be padded at the end."""

    def weights(self, runs: range) -> Arrays: ...

    def state(self, runs: range) -> Arrays:
        """Return all that is needed to carry on, as arrays with a leading axis of runs."""


def stack_padded(values: Sequence[np.ndarray]) -> np.ndarray:
    """Stack the runs' values. Groups of one order differ in their number of irreps, so spectra may end in NaN."""
    longest = max(x.size for x in values)
    return np.stack([np.append(x, [np.nan] * (longest - x.size)) if x.ndim else x for x in values])


class BaseTrainer(Trainer, ABC):
    """What the backends share: the runs, their initial weights and their evaluation."""

    max_steps_per_call = MAX_STEPS_PER_CALL
    device = staticmethod(hardware.describe_device)
    fastest_dtype = staticmethod(hardware.fastest_dtype)
    needs: tuple[str, ...] = ()  # the programs that training calls

    def __init__(self, members: Sequence[SeedTask], programs: Programs) -> None:
        self.members = members
        self.everyone = range(len(self.members))
        self.programs, self.stacks = programs, programs.stacks
        self.warned_of: set[str] = set()
        self.steps_per_block = programs.definition.steps_per_block if "advance" in self.needs else 1

    @classmethod
    def alone(cls, config: RunConfig, definition: StepDefinition, stacks: RunStacks | None = None) -> Self:
        """Start one condition at step 0, ready to advance."""
        trainer = cls(seed_tasks(config), Programs(definition, stacks or stacks_for(config, config.num_seeds)))
        trainer.start([None] * config.num_seeds, lambda _: None)
        return trainer

    def start(self, saved: Sequence[Arrays | None], poll: Poll) -> None:
        stacks = self.stacks
        states = {i: state or {} for i, state in enumerate(saved)}
        incomplete = [i for i, state in states.items() if not self.is_complete(state)]
        runs = self._make_examples(poll)
        sample_sizes = {len(sample.tokens) for sample in self.samples}
        self.programs.compile(runs[0], (*self.needs, "init") if incomplete else self.needs, poll, sample_sizes)
        self.runs = stacks.split(runs)
        states |= {i: to_arrays(jax.device_get(self.programs["init"](runs[i]))) | states[i] for i in incomplete}
        states |= {i: self.with_fresh_optimizer(runs[i], state) for i, state in states.items() if FRESH in state}
        self.steps = np.array([states[i]["step"] for i in self.everyone], np.int32)
        self.diverged = np.array([states[i].get("diverged", False) for i in self.everyone])
        self.load([states[i] for i in self.everyone])

    def _make_examples(self, poll: Poll) -> list[RunInputs]:
        """Make what each run trains on. The host keeps only what it is measured on."""
        runs = []
        self.targets = list[Target]()
        self.tests = list[Mapping[int, LengthTest]]()
        self.samples: list[Sample] = []
        for member in self.members:
            poll(0)
            dataset = member.dataset()
            if member.config.words and not dataset.measured.held_out.any():
                problem = f"seed {member.seed} has seen the answer to every word that it would hold out"
                raise SettingError("frac", f"{problem}; train on fewer")
            runs.append(run_inputs(member, dataset))
            self.targets.append(Target.of(member.task.irreps, member.modes, member.config.delta, dataset.measured))
            self.tests.append(dataset.tests)
            if self.programs.definition.diagnostics:
                self.samples.append(Sample.of(member.seed, dataset.tokens, dataset.labels, member.config.nbeta))
        return runs

    def is_complete(self, state: Arrays) -> bool:
        """Say whether a state needs no initializing. A fork may lack the norms that its weights had at step 0."""
        return bool(section("initial_norms", state) if self.programs.definition.keeps_initial_norms else state)

    def evaluate(self, runs: Sequence[int], poll: Poll) -> Arrays:
        size = self.stacks.size
        params = self.params()
        targets, steps = self.stacks.group(self.targets), self.stacks.group(list(self.steps))
        programs = {name: self.programs[name] for name in EVALUATION}
        needed = sorted({i // size for i in runs})
        chunks = math.ceil(len(self.targets[0].examples.tokens) / self.programs.chunk_size())
        tests = {stack: self._tests_due(stack, runs) for stack in needed}
        pieces = self.programs.pieces
        calls = sum(2 * chunks + sum(num_calls(pieces[x], x, due[x]) for x in due) for due in tests.values())
        ticks = itertools.count()

        def tick() -> None:
            poll(min(next(ticks) / calls, 1))

        def evaluate(stack: int) -> list[Arrays]:
            inputs = (self.runs[stack], params[stack], np.array(steps[stack]), targets[stack])
            rows = evaluate_stack(programs, self.programs.chunk_size(), *inputs, tick)
            for length, due in tests[stack].items():
                piece = pieces[length]
                correct = correct_of_stack(self.programs[str(piece)], piece, params[stack], due, tick)
                rows = [row | subset_columns(of_length(length), own) for row, own in zip(rows, correct, strict=True)]
            for place, columns in self._diagnosed(stack, params[stack], tick):
                rows[place] |= columns
            return list(map(blank_if_diverged, rows))

        with hardware.cores_for_xla():
            by_stack = dict(zip(needed, self.stacks.each(evaluate, needed), strict=True))
        rows = [by_stack[i // size][i % size] for i in runs]
        for i, row in zip(runs, rows, strict=True):
            self._warn_of_empty(i, row)
        row = {name: stack_padded([row.get(name, np.array(np.nan)) for row in rows]) for name in max(rows, key=len)}
        self.diverged[list(runs)] = row["diverged"] == 1
        return row

    def _tests_due(self, stack: int, runs: Sequence[int]) -> dict[int, list[LengthTest]]:
        """Return a stack's tests by their length. Long ones wait until one of its `runs` is at its last step."""
        members = self.stacks.group(self.everyone)[stack]
        is_last = any(self.steps[i] >= self.members[i].config.steps for i in members if i in runs)
        lengths = [length for length in self.programs.pieces if is_last or length <= MAX_LENGTH]
        return {length: [self.tests[i][length] for i in members] for length in lengths}

    def _diagnosed(self, stack: int, params: PyTree, tick: Callable[[], None]) -> Iterator[tuple[int, Arrays]]:
        """Yield columns for each place in the stack. Where its runs' samples differ in size, each size takes a call."""
        samples = self.stacks.group(self.samples)[stack] if self.samples else []
        for size, example in {len(sample.tokens): sample for sample in samples}.items():
            places = [place for place, sample in enumerate(samples) if len(sample.tokens) == size]
            filled = [sample if place in places else example for place, sample in enumerate(samples)]
            for name in self.programs.definition.diagnostics:
                tick()
                columns = jax.device_get(self.programs[on_sample(name, size)](params, stack_trees(filled)))
                yield from ((place, take(columns, place)) for place in places)

    def _warn_of_empty(self, run: int, row: Arrays) -> None:
        """Warn once for each diagnostic that is left empty. A run that has diverged is reported as such."""
        for name in left_empty({} if row["diverged"] else row):
            if name not in self.warned_of:
                self.warned_of.add(name)
                first = f"seed {self.members[run].seed} at step {self.steps[run]}"
                warn_of_empty(name, f"wherever it fails, first for {first}")

    def weights(self, runs: range) -> Arrays:
        return to_arrays(self.stacks.join(self.params(), runs))

    def advance(self, count: int) -> Arrays:
        log = self.take_steps(count)
        self.steps += count
        no_group = np.array([not member.task.structured for member in self.members])
        # A diverged run goes on only where its stack holds others, and that must not show.
        return {name: np.where(self.diverged | (no_group & (name != "loss")), np.nan, x) for name, x in log.items()}

    @abstractmethod
    def with_fresh_optimizer(self, run: RunInputs, state: Arrays) -> Arrays: ...

    @abstractmethod
    def load(self, states: Sequence[Arrays]) -> None:
        """Take over each run's state: this backend's own, or a JAX state at step 0."""

    @abstractmethod
    def params(self) -> list[PyTree]:
        """Return each stack's weights, as Flax holds them."""

    @abstractmethod
    def take_steps(self, count: int) -> Arrays:
        """Train, and return each step's metrics as [count, runs]."""

    @abstractmethod
    def state(self, runs: range) -> Arrays: ...


class JaxTrainer(BaseTrainer):
    needs = ("advance",)

    @cached_property
    def _init_optimizer(self) -> Callable[[RunInputs, Any], Any]:
        return jax.jit(lambda run, params: unwrap_keys(self.programs.definition.update_rule(run).init(params)))

    def with_fresh_optimizer(self, run: RunInputs, state: Arrays) -> Arrays:
        """Add a new optimizer's state. Some keep a copy of the weights, so it has to see the fork's."""
        opt_state = self._init_optimizer(run, from_arrays(section("params", state), self.programs.shapes.params))
        return state | prefixed("opt_state", to_arrays(jax.device_get(opt_state)))

    def load(self, states: Sequence[Arrays]) -> None:
        shapes = self.programs.shapes
        plain = jax.eval_shape(unwrap_keys, shapes)
        stacks = self.stacks.split([from_arrays(state, plain) for state in states])
        self.states = [wrap_keys(state, shapes) for state in stacks]
        self.ahead: dict[Hashable, Future[tuple[list[State], Arrays]]] = {}

    def params(self) -> list[PyTree]:
        return [state.params for state in self.states]

    def work_ahead(self, count: int) -> bool:
        """Take the next steps on a copy of the state. A CPU does not, since it needs its cores to evaluate."""
        if self.steps_per_block > 1:
            copies = jax.device_put(self.states, may_alias=False)
            worker = ThreadPoolExecutor(1)
            self.ahead = {(count, self._live()): worker.submit(self._stepped, copies, count, self._live())}
            worker.shutdown(wait=False)
        return bool(self.ahead)

    def take_steps(self, count: int) -> Arrays:
        begun, self.ahead = self.ahead.get((count, self._live())), {}
        self.states, log = begun.result() if begun else self._stepped(self.states, count, self._live())
        return log

    def _live(self) -> tuple[int, ...]:
        """List the stacks that hold a run which has not diverged."""
        return tuple(i for i, runs in enumerate(self.stacks.group(self.everyone)) if not self.diverged[runs].all())

    def _stepped(self, states: list[State], count: int, live: Sequence[int]) -> tuple[list[State], Arrays]:
        """Use up these states, and return those after the steps, with each step's metrics."""
        program = self.programs["advance"]
        logs = np.full((len(states), len(StepMetrics._fields), self.stacks.size, count), np.nan, "float32")

        def advance_stack(stack: int, steps: slice) -> None:
            length = steps.stop - steps.start
            states[stack], log = program(self.runs[stack], states[stack], count=np.int32(length))
            logs[stack, ..., steps] = np.array(jax.device_get(log))[..., :length]

        self.stacks.in_slices(advance_stack, live, count)
        log = self.stacks.join([StepMetrics(*each) for each in logs], self.everyone)
        return states, {name: values.T for name, values in log._asdict().items()}

    def state(self, runs: range) -> Arrays:
        return to_arrays(self.stacks.join(unwrap_keys(self.states), runs)) | {"diverged": self.diverged[runs]}
