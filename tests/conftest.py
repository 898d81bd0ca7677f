import dataclasses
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
CHECKED = ["tasks.groups", "tasks.irreps", "tasks.hidden_group", "tasks.task"]
CHECKED += [f"canonical.{name}" for name in ("modes", "definitions", "exact_search", "deviation", "sums")]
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
    """Tests that train the same shapes compile them once, also across processes.

    The cache starts empty, unless TEST_COMPILATION_CACHE names a folder that keeps it from one run to the next.
    Compiling takes most of the tests' time, so XLA optimizes only in those that ask for `optimized`.
    """
    session = tmp_path_factory.getbasetemp()
    new = (session if worker_id == "master" else session.parent) / "xla"
    settings = {
        "jax_compilation_cache_dir": os.environ.get("TEST_COMPILATION_CACHE", str(new)),
        "jax_disable_most_optimizations": True,
        "jax_persistent_cache_min_compile_time_secs": 0.025,
    }
    with pytest.MonkeyPatch.context() as environment:
        for name, value in settings.items():
            jax.config.update(name, value)
            environment.setenv(name.upper(), str(value))
        yield


@pytest.fixture
def no_programs():
    """As in a new process, the test finds no programs that others have compiled, and leaves none to them."""
    from canonrep_jax.training import programs  # after the import hook

    def forget():
        programs.recent_programs.cache_clear()
        programs.compile_once.cache_clear()

    forget()
    yield
    forget()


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

    import train_boolean

    def train(parent, label, setup, real=train_boolean.trained):
        sizes = {"batch_size": 4, "steps": 2, "eval_every": 1, "num_seeds": min(setup.num_seeds, 2)}
        small = dataclasses.replace(setup, model="lazy", width=2, optimizer="sgd", **sizes)
        with patch("canonrep_jax.folders.checkpoints.save"):  # it takes longer than all the rest
            return real(parent, label, small)

    monkeypatch.setattr(train_boolean, "trained", train)
    skip_rendering(monkeypatch)
