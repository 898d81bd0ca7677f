"""The compiled programs that all conditions of the same shapes share: `init`, `advance` and those that evaluate."""

import threading
from collections.abc import Callable, Collection, Hashable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import product, starmap

import jax
import numpy as np
from jaxtyping import PyTree

from canonrep_jax.canonical.evaluation import Maps
from canonrep_jax.models.roles import unwrap_keys
from canonrep_jax.tasks.examples import SYMBOL
from canonrep_jax.training import diagnostics, evaluate, hardware
from canonrep_jax.training.fingerprints import calls_back, hash_of, hash_of_constants
from canonrep_jax.training.length_tests import Piece, first_state, read_piece
from canonrep_jax.training.stacks import RunStacks
from canonrep_jax.training.step import RunInputs, State, StepDefinition, advance, init

EVALUATION = ("prepare", "apply_chunk", "first_pass", "second_pass")


def on_sample(diagnostic: str, size: int) -> str:
    return f"{diagnostic} on {size} examples"


def compile_in_background(traced: jax.stages.Traced) -> Future[jax.stages.Compiled]:
    """Compile on a daemon thread, so that programs compile side by side and Ctrl-C need not wait."""
    future: Future[jax.stages.Compiled] = Future()
    lowered = traced.lower()

    def work() -> None:
        try:
            future.set_result(lowered.compile())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


@dataclass(frozen=True, eq=False)
class Computation:
    """A traced program that equals any other which computes the same. Its slow hash is taken only if it has a rival."""

    outline: Hashable
    traced: jax.stages.Traced

    @cached_property
    def fingerprint(self) -> str:
        return hash_of(self.traced.jaxpr)

    def __hash__(self) -> int:
        return hash(self.outline)

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Computation) and self.outline == other.outline
        return is_alike and self.fingerprint == other.fingerprint  # type: ignore[attr-defined]


@lru_cache(maxsize=144)
def compile_once(computation: Computation) -> Future[jax.stages.Compiled]:
    return compile_in_background(computation.traced)


def compile_if_new(traced: jax.stages.Traced, options: Hashable = None) -> Future[jax.stages.Compiled]:
    """Compile a program, unless a recent one with the same `options` computes the same."""
    if calls_back(traced.jaxpr):
        return compile_in_background(traced)
    outline = (jax.tree.structure((traced.args_info, traced.out_info)), hash_of_constants(traced.jaxpr), options)
    return compile_once(Computation(outline, traced))


def shapes_of(tree: PyTree, leading: tuple[int, ...], sharding: jax.sharding.Sharding | None) -> PyTree:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct((*leading, *x.shape), x.dtype, sharding=sharding), tree)


class Programs:
    """The programs of one step definition. Each is traced when it is first asked for, and compiled if it is new."""

    shapes: State  # of a stack's state

    def __init__(self, definition: StepDefinition, stacks: RunStacks) -> None:
        self.definition, self.stacks = definition, stacks
        self.jobs: dict[str, Future[jax.stages.Compiled]] = {}

    def __getitem__(self, name: str) -> jax.stages.Compiled:
        return self.jobs[name].result()

    def chunk_size(self) -> int:
        return evaluate.chunk_size(self.definition.form, self.stacks.width)

    @cached_property
    def pieces(self) -> dict[int, Piece]:
        """The shape of a call, for each length that is tested."""
        return {length: Piece.of(self.definition, length, self.stacks.width) for length in self.definition.test_lengths}

    def traced(
        self,
        run: RunInputs,
        sharding: jax.sharding.Sharding | None,
        training: Collection[str],
        sample_sizes: Collection[int] = (),
    ) -> Iterator[tuple[str, jax.stages.Traced]]:
        """Trace the evaluation's programs for runs like this one, and those of "init" and "advance" that are named.

        Each can be compiled while the next is traced, so the slowest comes first.
        """
        definition, stacks = self.definition, self.stacks
        n = definition.form.classes
        in_stack = partial(shapes_of, leading=(stacks.size,), sharding=sharding)
        stacked = partial(shapes_of, leading=(), sharding=sharding)

        def initialize(run: RunInputs) -> State:
            state = init(definition, run)
            self.shapes = in_stack(state)
            return unwrap_keys(state)

        # Initializing is quick to run and slow to compile, above all for a GPU. So the host does it, unoptimized.
        unoptimized = jax.jit(initialize, compiler_options={"xla_backend_optimization_level": 0})
        initializer = unoptimized.trace(shapes_of(run, (), jax.sharding.make_single_device_sharding(hardware.host())))
        runs = in_stack(run)
        state = self.shapes
        if "advance" in training:
            yield "advance", stacks.jit(partial(advance, definition), (1,)).trace(runs, state, count=np.int32(0))
        if "init" in training:
            yield "init", initializer

        inputs = in_stack(evaluate.chunk_shapes(definition.form, self.chunk_size()))
        prepare = stacks.jit(partial(evaluate.prepare, definition)).trace(runs, state.params, inputs)
        shared = stacked(prepare.out_info)
        apply = stacks.jit(partial(evaluate.apply_chunk, definition))
        applied = apply.trace(runs, state.params, state.step, shared, inputs)
        yield from (("apply_chunk", applied), ("prepare", prepare))

        chunk = stacked(applied.out_info[0])
        a_map, terms = in_stack(
            [jax.ShapeDtypeStruct(x, "float32") for x in ((chunk.features.shape[-1], n), (2, n, n))]
        )
        maps = Maps(shared.readout, a_map, a_map)
        yield "first_pass", stacks.jit(evaluate.first_pass).trace(chunk, runs.basis, maps)
        yield "second_pass", stacks.jit(evaluate.second_pass).trace(chunk, maps._replace(coefficients=None), terms)

        for piece in dict.fromkeys(self.pieces.values()):
            start = stacked(jax.eval_shape(jax.vmap(partial(first_state, definition, piece.words)), state.params))
            tokens = in_stack(jax.ShapeDtypeStruct(piece, SYMBOL))
            read = stacks.jit(partial(read_piece, definition))
            yield str(piece), read.trace(state.params, start, tokens, count=np.int32(0), is_first=np.True_)

        for name, size in product(definition.diagnostics, sample_sizes):
            sample = in_stack(diagnostics.Sample.shapes(definition.form, size))
            yield on_sample(name, size), stacks.jit(diagnostics.of_run(definition, name)).trace(state.params, sample)

    def compile(
        self, run: RunInputs, training: Collection[str], poll: Callable[[float], None], sample_sizes: Collection[int]
    ) -> None:
        """Get the evaluation ready for runs like this one, and those of "init" and "advance" that are named."""
        jobs, definition = self.jobs, self.definition
        poll(0)
        on_longer_words = map(str, self.pieces.values())
        on_samples = starmap(on_sample, product(definition.diagnostics, sample_sizes))
        if missing := {*EVALUATION, *on_longer_words, *on_samples, *training} - set(jobs):
            for name, traced in self.traced(run, self.stacks.sharding, missing, sample_sizes):
                if name in missing:
                    jobs[name] = compile_if_new(traced, self.stacks)
                    poll(0)
        while pending := wait(jobs.values(), timeout=0.2).not_done:
            poll(1 - len(pending) / len(jobs))
        if error := next(filter(None, (job.exception() for job in jobs.values())), None):
            jobs.clear()  # it may have lacked memory, say, and deserves another try
            compile_once.cache_clear()
            raise error


recent_programs = lru_cache(maxsize=24)(Programs)  # so that calling `train` in a loop traces only once
