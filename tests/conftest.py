import dataclasses
import functools
import gc
import os
import sys
from importlib.metadata import version
from unittest.mock import patch

import jax
import pytest
import submitit  # noqa: F401  (importing it closes the logging handlers' streams, which later are pytest's)
from jax._src import compiler
from jaxtyping import install_import_hook

# The shapes in these modules' annotations are checked on every call that the tests make.
CHECKED = ["tasks.groups", "tasks.task", "theory", "measure.deviation", "measure.sums", "measure.restricted"]
CHECKED += ["models.layers", "models.attention", "models.transformer"]
if sys.version_info < (3, 15):  # jaxtyping 0.3.11's hook cannot load a module there
    install_import_hook([f"canonrep_jax.{name}" for name in CHECKED], "beartype.beartype")
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # many processes share a GPU
jax.config.update("jax_numpy_rank_promotion", "raise")

# Options, with XLA's default and a value that compiles sooner. A jaxlib that does not know one aborts.
CODE_GENERATION = {"xla_cpu_use_fusion_emitters": (True, False), "xla_cpu_parallel_codegen_split_count": (32, 1)}
CODE_GENERATION = CODE_GENERATION if version("jaxlib") == "0.10.1" else {}
for option, (_, quick) in CODE_GENERATION.items():
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --{option}={str(quick).lower()}".strip()
gc.set_threshold(100_000)  # as the commands do


def pytest_collection_finish():
    """What has been imported stays, so the collector need not look at it again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory, worker_id):
    """Tests that train the same shapes compile them once, also across processes. The cache starts empty.

    Compiling takes most of the tests' time, so XLA optimizes only in those that ask for `optimized`.
    """
    session = tmp_path_factory.getbasetemp()
    settings = {
        "jax_compilation_cache_dir": str((session if worker_id == "master" else session.parent) / "xla"),
        "jax_disable_most_optimizations": True,
        "jax_persistent_cache_min_compile_time_secs": 0.025,
    }
    with pytest.MonkeyPatch.context() as environment:
        for name, value in settings.items():
            jax.config.update(name, value)
            environment.setenv(name.upper(), str(value))
        yield


@pytest.fixture(scope="session", autouse=True)
def shared_programs():
    """A user's process keeps the programs of its last few jobs. The tests come back to many, and so keep more.

    Jobs also share each program that computes the same, as those with a user's own code do. Yields what it replaces.
    """
    from canonrep_jax.launch import compile_groups  # after the import hook
    from canonrep_jax.training import programs

    shared = {
        (compile_groups, "recent_programs"): functools.lru_cache(maxsize=24)(programs.Programs),
        (programs, "compile_once"): functools.lru_cache(maxsize=144)(programs.compile_once.__wrapped__),
        (programs.Programs, "_start"): lambda self, traced: programs.compile_if_new(traced, self.stacks),
    }
    replaced = {place: getattr(*place) for place in shared}
    with pytest.MonkeyPatch.context() as session:
        for place, replacement in shared.items():
            session.setattr(*place, replacement)
        yield replaced


@pytest.fixture
def no_programs(shared_programs, monkeypatch):
    """As in a new process, the test finds no programs that others have compiled, and leaves none to them."""
    from canonrep_jax.launch import compile_groups  # after the import hook
    from canonrep_jax.training import programs

    for place, original in shared_programs.items():
        monkeypatch.setattr(*place, original)
    compile_groups.recent_programs.cache_clear()
    programs.compile_once.cache_clear()


@pytest.fixture
def optimized(no_programs, monkeypatch):
    """For tests of the numbers that users get."""

    def with_default_code(*args, env_options_overrides=None, real=compiler.get_compile_options, **others):
        defaults = {option: default for option, (default, _) in CODE_GENERATION.items()}
        return real(*args, env_options_overrides=defaults | (env_options_overrides or {}), **others)

    monkeypatch.setattr(compiler, "get_compile_options", with_default_code)
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(autouse=True)
def figures_only_where_marked(request, monkeypatch):
    """Drawing takes longer than training a tiny job."""
    if not request.node.get_closest_marker("figures"):
        monkeypatch.setattr("canonrep_jax.plots.RUN_FIGURES", ())
        monkeypatch.setattr("canonrep_jax.plots.SWEEP_FIGURES", ())


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Stand-ins for Slurm's commands. tests/launch/slurm.sh uses the real ones."""
    directory = tmp_path / "bin"
    directory.mkdir()
    monkeypatch.setenv("PATH", f"{directory}{os.pathsep}{os.environ['PATH']}")

    def install(**scripts):
        for name, script in scripts.items():
            (directory / name).write_text(f"#!/bin/sh\n{script}\n")
            (directory / name).chmod(0o755)

    install(srun="", squeue="", sbatch=f'cp "$1" "{tmp_path}/script"; echo Submitted batch job 7')
    return install


@pytest.fixture
def small_boolean_runs(monkeypatch):
    """Every condition of an experiment gets a few steps of one small network, so that they share their compilations."""
    from helpers import skip_rendering  # after the import hook

    from canonrep_jax.launch import boolean_run

    def train(parent, verbose, label, setup, real=boolean_run.train):
        sizes = {"batch_size": 4, "steps": 2, "eval_every": 1, "num_seeds": min(setup.num_seeds, 2)}
        small = dataclasses.replace(setup, model="lazy", width=2, optimizer="sgd", **sizes)
        with patch("canonrep_jax.runs.checkpoints.save"):  # it takes longer than all the rest
            return real(parent, verbose, label, small)

    monkeypatch.setattr(boolean_run, "train", train)
    skip_rendering(monkeypatch)
