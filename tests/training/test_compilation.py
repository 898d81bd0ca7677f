"""What is compiled, how often, and the cache on disk."""

import os
import subprocess
import sys
import warnings
from contextlib import contextmanager

import jax
import numpy as np
import optax
import pytest
from helpers import DATA, ROOT, TINY, as_flags, assert_same_run, tiny
from jax.experimental.compilation_cache.compilation_cache import reset_cache
from released_pieces import Bag

from canonrep_jax import Config, cli, train, use_compilation_cache
from canonrep_jax.cli import grok
from canonrep_jax.training import hardware
from canonrep_jax.training.programs import compile_if_new

PROGRAMS = ("initialize", "advance", "prepare", "apply_chunk", "first_pass", "second_pass")


@contextmanager
def compilations():
    """Of any program, also of a single operation, and whether or not the cache on disk has it."""
    names = []

    def listen(event, _seconds, fun_name=None, **_):
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


def test_a_first_run_compiles_its_programs_and_a_second_none(tmp_path, no_programs):
    with compilations() as first:
        train(tiny(out=tmp_path / "first"))
    with compilations() as second:
        train(tiny(task="mul", frac=0.4, lam=1, seed=7, out=tmp_path / "second"))
    assert (sorted(first), second) == (sorted(f"jit({name})" for name in PROGRAMS), [])


def test_a_users_code_is_compiled_again_only_if_it_computes_something_else(tmp_path, no_programs):
    def compiled(name, slope=1.0, column="top"):
        odd = jax.custom_gradient(lambda x: (x, lambda g: slope * g))
        pieces = {"model": Bag(12), "optimizer": optax.sgd(0.123), "penalty": lambda batch: odd(batch.logits).mean()}
        with compilations() as names:
            config = Config(**DATA, steps=2, out=tmp_path / name)
            result = train(config, **pieces, metrics=lambda batch: {column: batch.logits.max(axis=1)})
        assert f"custom_val_{column}" in result.metrics
        return names

    assert len([name for name in compiled("first") if name != "jit(metrics)"]) == len(PROGRAMS)
    assert compiled("the same") == []
    assert compiled("another gradient", slope=2.0) == ["jit(advance)"]
    assert compiled("another name", column="peak") == ["jit(metrics)", "jit(apply_chunk)"]


def test_programs_that_call_back_into_python_are_never_shared():
    def program(factor):
        def scaled(x):
            return jax.pure_callback(lambda x: factor * x, x, x)

        return jax.jit(lambda x: jax.lax.cond(x > 0, jax.jit(scaled), jax.numpy.negative, x)).trace(np.float32(1))

    assert [compile_if_new(program(factor)).result()(np.float32(1)) for factor in (2, 3)] == [2, 3]


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """This process as a command finds it, with an empty cache folder."""
    before = {name: value for name, value in jax.config.values.items() if "cache" in name}
    jax.config.update("jax_compilation_cache_dir", None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(hardware, "MIN_COMPILE_SECONDS", 0)
    yield hardware.cache_folder()
    for name, value in before.items():
        jax.config.update(name, value)
    reset_cache()


def command(power=2):
    """Compile a program as a command would, and return the warnings that it prints."""
    shown = []
    jax.config.update("jax_compilation_cache_dir", None)
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = lambda message, *_, **__: shown.append(str(message))
        grok.start_jax(True)
        assert jax.jit(lambda x: x**power)(np.float32(3)).item() == 3**power
    return shown


def test_each_kind_of_processor_has_its_own_folder_in_the_users_cache(own_cache, tmp_path, monkeypatch):
    assert own_cache.parent == tmp_path / "cache/canonrep-jax"
    monkeypatch.setattr(hardware, "processor_features", hardware.processor_features.__wrapped__)
    monkeypatch.setitem(hardware.__cpu_features__, "ANOTHER", True)
    assert hardware.cache_folder() != own_cache


def test_a_cache_that_the_user_has_given_jax_stays(own_cache, tmp_path):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    use_compilation_cache()
    assert jax.config.jax_compilation_cache_dir == str(tmp_path)


def test_the_cache_is_bounded(own_cache, monkeypatch):
    command()
    (entry,) = own_cache.glob("*-cache")
    monkeypatch.setattr(hardware, "MAX_CACHE_BYTES", int(2.5 * entry.stat().st_size))
    assert [command(power) for power in (3, 4, 5)] == [[]] * 3
    assert len(list(own_cache.glob("*-cache"))) == 2 and not entry.exists()


@pytest.mark.parametrize("damage", ["cut short", "overwritten", "torn"])
def test_a_damaged_cache_costs_one_warning_and_mends_itself(damage, own_cache):
    assert command() == []
    (entry,), (used,) = own_cache.glob("*-cache"), own_cache.glob("*-atime")
    if damage == "torn":
        used.unlink()
    else:
        entry.write_bytes(entry.read_bytes()[:100] if damage == "cut short" else b"x" * 1000)
    power = 3 if damage == "torn" else 2
    told = command(power)
    assert len(told) == 1 or (damage == "torn" and not told)  # jax 0.12.2 copes with a torn entry by itself
    assert all(each.startswith(f"compiling anew, since the cache in {own_cache} could not be used") for each in told)
    assert command(power) == [] and set(own_cache.glob("*-cache")) - {entry if damage == "torn" else None}


def test_a_cache_that_cannot_be_written_costs_one_warning_and_never_the_run(own_cache, no_programs, tmp_path, capsys):
    (tmp_path / "cache").write_text("not a folder")
    assert cli.run("grok", as_flags(TINY | {"out": tmp_path / "run"})) == 0
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize(("flags", "in_use"), [([], True), (["--nocompilation_cache"], False)])
@pytest.mark.parametrize("name", ["grok", "sweep"])
def test_the_commands_use_the_cache_unless_told_not_to(name, flags, in_use, own_cache, tmp_path):
    train(tiny(steps=0, out=tmp_path / "library"))
    assert not hardware.cache_in_use()
    assert cli.run(name, [*as_flags(TINY | {"steps": 0, "out": tmp_path / "run"}), *flags]) == 0
    assert hardware.cache_in_use() == in_use


@pytest.mark.slow
def test_two_commands_fill_the_cache_at_once_and_a_third_only_reads_it(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_LOG_COMPILES": "1"}

    def start(name):
        flags = as_flags(TINY | {"figures": False, "out": tmp_path / name})
        command = [sys.executable, ROOT / "experiments/grok.py", *flags]
        return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)

    cold = [process.communicate()[1] for process in [start("a"), start("b")]]
    warm = start("c").communicate()[1]
    for name in ("initialize", "advance", "apply_chunk"):  # the others may compile too fast to be worth a file
        assert f"Persistent compilation cache hit for 'jit_{name}'" in warm
    assert "warning" not in "".join([*cold, warm])
    assert_same_run(tmp_path / "a", tmp_path / "c")
    assert_same_run(tmp_path / "b", tmp_path / "c")
