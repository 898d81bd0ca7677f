import json
import shlex
from pathlib import Path

import pytest
from helpers import TINY, as_flags, assemble, contents

import canonrep_jax
from canonrep_jax import Config, cli
from canonrep_jax.config.condition import Condition
from canonrep_jax.config.presets import PRESETS
from canonrep_jax.launch.folder_names import folder_name
from canonrep_jax.training import packing
from canonrep_jax.training.trainer import BaseTrainer


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def refusal(capsys, monkeypatch):
    """The one line that a command is refused with. Nothing may be compiled, printed or written."""
    monkeypatch.delattr(BaseTrainer, "start")

    def run(line, command="grok", status=2):
        before = contents("."), set(Path().rglob("*"))
        assert cli.run(command, shlex.split(line)) == status
        out, errors = capsys.readouterr()
        assert (out, errors.count("\n")) == ("", 1)
        assert (contents("."), set(Path().rglob("*"))) == before
        return errors

    return run


@pytest.fixture
def config_of(monkeypatch):
    class Reached(Exception):
        pass

    def stop(config, figures, overwrite):
        raise Reached(config)

    def run(line):
        with pytest.raises(Reached) as reached:
            cli.run("grok", shlex.split(line))
        return reached.value.args[0]

    monkeypatch.setattr(canonrep_jax, "train", stop)
    return run


BAD = {
    "--p=1": "--p: 1 is less than 2",
    "--p=-7": "--p: -7 is less than 2",
    "--p=113.5": "--p: 113.5 is not a whole number",
    "--p=100003": "--p: 100003 is over the limit of 4096",
    "--p=1e999999": "--p: 1e999999 is not a finite number",
    "--frac=0": "--frac: 0 is not in (0, 1]",
    "--frac=1": "--frac: 1.0 of 12769 pairs leaves nothing held out",
    "--frac=10": "for 10%, write 0.1",
    "--frac=0,1": "a point for decimals",
    "--frac=nan": "--frac: nan is not a finite number",
    "--frac=1e-9": "--frac: 1e-09 of 12769 pairs leaves nothing to train on",
    "--frac=0.999999": "leaves nothing held out",
    "--lam=-0.1": "--lam: -0.1 is not zero or more",
    "--lam=inf": "--lam: inf is not a finite number",
    "--lam=": "--lam: '' is not a number",
    "--lr=0": "--lr: 0 is not positive",
    "--task=pow": "--task: 'pow' is not one of add, sub, mul, div",
    "--preset=modern": "--preset: 'modern' is not one of classic",
    "--dtype=float16": "--dtype: 'float16' is not one of",
    "--dropout=1": "--dropout: 1 is not in [0, 1)",
    "--modes=57": "--modes: 57 is out of range: the modes are 1 to 56",
    "--modes=0": "--modes: 0 is less than 1",
    "--modes=3,5,3": "--modes: 3 is repeated",
    "--modes=": "--modes: the list is empty",
    "--task=div --modes=2,56": "--modes: 2, 56 cannot tell all 112 classes apart",
    "--delta=1e-30": "--delta: no set of modes reaches",
    "--num_heads=3": "--num_heads: 3 does not divide",
    "--num_seeds=0": "--num_seeds: 0 is less than 1",
    "--vmap_width=6": "--vmap_width: 6 is more than the 5 seeds",
    "--tied false": "--tied: stray argument 'false'; write --tied or --notied",
    "--tied=perhaps": "--tied",
    "--modes=1 3": "--modes: stray argument '3'",
    "--frac=0.1,0.2": "--frac: 0.1,0.2 is a list",
    "--steps=30,000": "--steps: 30,000 reads as a list",
    "div": "stray argument 'div'",
    "--fraq=0.1": "--fraq: there is no such flag; did you mean --frac?",
    "--frac": "--frac",
    "--out --p=7": "--out: has no value",
    "--out=": "--out: '' is not a path",
    "--flagfile=missing": "--flagfile: cannot read missing",
    "--batch_size=2e9": "--batch_size: the job needs about",
    "--d_model=65536 --num_layers=64": "--d_model: the job needs about",
    "--num_seeds=10000 --p=4093": "over this device's limit of",
    "--penalty=no_such_module:f": "--penalty: importing 'no_such_module:f' failed",
    "--regularizer=features --lam=0": "--regularizer: has no effect with a lam of 0",
    "--regularizer=scrambled --penalty=math:sqrt": "--regularizer: has no effect with your own penalty",
    "--regularizer=features --backend=torch": "--regularizer: needs the jax backend",
    "--penalty=math:sqrt --lam=0": "--penalty: has no effect with a lam of 0",
    "--stop_loss=1 --nostop_early": "--stop_loss: has no effect with --nostop_early",
    "--layout=gpu --backend=torch": "--layout: has no effect with the torch backend",
    "--d_no_ff=8": "--d_no_ff: there is no such flag",
    "--tno_ied": "--tno_ied: there is no such flag",
}


@pytest.mark.parametrize("line", BAD)
def test_bad_input_gets_one_line(line, refusal):
    assert BAD[line] in refusal(line)


BAD_SWEEPS = {
    "--frac=10": "--frac: 10 is not in (0, 1] (for 10%, write 0.1)",
    "--frac=0,1": "use a point for decimals, as in 0.1",
    "--steps=12,500": "--steps: 12,500 reads as a list",
    "--snapshot_steps=1,000,5,000": "--snapshot_steps: 1,000,5,000 reads as a list",
    "--lam=0,01": "--lam: 0,01 reads as a list",
    "--task=add,pow": "--task: 'pow' is not one of",
    "--lam=,": "--lam: ',' is not a number",
    "--p=13,113 --modes=9": "--modes: 9 is out of range",
    "--seed=1,2,3": "--seed: 1 and 2 overlap",
    "--seed=1,5 --num_seeds=5": "--seed: 1 and 5 overlap",
    "--lam=0 --regularizer=logits,features": "--regularizer: has no effect",
    "--lam=0,1 --vmap_width=11": "--vmap_width: 11 is more than the 10 seeds",
    "--partition=gpu": "--partition: has no effect without --executor",
    "--executor=local --partition=gpu": "--partition: has no effect with the local executor",
    "--executor=pbs": "--executor: 'pbs' is not one of slurm, local",
    "--executor=slurm --partition='a\nb'": "is not a name",
    "--executor=slurm --time_limit=4:00": "--time_limit: 4:00 could be hours or minutes",
    "--executor=slurm --time_limit=1": "--time_limit: a job needs at least 2 minutes",
    "--executor=local --out=10%": "--out: Slurm would read the %",
    "--out=": "--out: '' is not a path",
    " ".join(f"--{name}=1,2,3,4,5,6,7" for name in ("lam", "lr", "steps", "d_ff", "delta")): "16,807 conditions (7 ",
}


@pytest.mark.parametrize("line", BAD_SWEEPS, ids=lambda line: line[:40])
def test_a_bad_sweep_gets_one_line(line, refusal):
    assert BAD_SWEEPS[line] in refusal(line, "sweep")


@pytest.mark.parametrize(("file", "message"), [("thesis.tex", "holds other files"), ("config.json", "holds a single")])
def test_a_sweep_leaves_other_folders_alone(file, message, refusal):
    Path(file).write_text("{}")
    assert message in refusal("--out=.", "sweep")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"out": "a file"}, "cannot use out: Not a directory"),
        ({"out/thesis.tex": "mine"}, "out holds other files, such as 'thesis.tex'"),
        ({"out/config.json": '{"editor": "vim"}'}, "out is no run folder"),
        ({"out/config.json": "[1"}, "out is no run folder"),
        ({"out/config.json": json.dumps({"format_version": 99})}, "out has format 99, and this version reads up to 3"),
    ],
)
def test_bad_out(files, message, refusal):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    assert f"--out: {message}" in refusal("--out=out")


def test_p_1009_fits_in_a_laptop():
    config = assemble(Config(p=1009, modes=[1]))[0]
    assert sum(packing.memory_needs(config)) < 4 * 2**30
    assert config.eval_every > 200


@pytest.mark.parametrize(
    ("line", "settings"),
    [
        ("--task=DIV --frac 10%", {"task": "div", "frac": 0.1}),
        ("--task=division --steps=3e3 --p=' 97 '", {"task": "div", "steps": 3000, "p": 97}),
        ("--steps=30_001 --weight-decay=1 --no-stop-early", {"steps": 30001, "weight_decay": 1, "stop_early": False}),
        ("--notied --batch_size=Full --dtype=auto", {"tied": False, "batch_size": "full"}),
        ("--tied=false --modes='[43, 1, 31,]'", {"tied": False, "modes": (1, 31, 43)}),
        ("'--out=~/runs/a b'", {"out": Path.home() / "runs/a b"}),
        ("--frac=0.1, --lam='0.01, 1e-2' --modes=1, 3", {"frac": 0.1, "lam": 0.01, "modes": (1, 3)}),
        ("--snapshot_steps=5,0,5, --tied=no,", {"snapshot_steps": (0, 5), "tied": False}),
        ("--preset=classic", {"task": "add", "frac": 0.3, "lam": 0}),
        ("--preset=fast --task=div --lr=0.1", PRESETS["fast"] | {"task": "div", "lr": 0.1}),
        ("--frac=0.5 --preset=Classic", {"frac": 0.5, "lam": 0}),
    ],
)
def test_flags_as_people_type_them(line, settings, config_of):
    assert vars(config_of(line)) == vars(Config(**settings))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_flagfile_saved_on_windows(config_of, encoding):
    text = '# a comment\r\n--task=div --frac=0.1  # another\r\n\r\n--modes=1, 3\r\n--p 97\r\n--out="C:\\my rüns"\r\n'
    Path("flags.txt").write_bytes(text.encode(encoding))
    expected = Config(task="div", frac=0.2, modes=[1, 3], p=97, out="C:\\my rüns")
    assert config_of("--flagfile=flags.txt --frac=0.2") == expected


def test_a_hash_starts_a_comment_only_at_the_start_of_a_word(config_of):
    for line, out in (("--out=runs/exp#2 #it's mine", "runs/exp#2"), ("--out='run #2' # mine", "run #2")):
        Path("flags.txt").write_text(line)
        assert config_of("--flagfile=flags.txt").out == Path(out)


def test_an_empty_flagfile_is_refused(refusal):
    Path("flags.txt").write_text("# nothing\n")
    assert "--flagfile: flags.txt holds no flags" in refusal("--flagfile=flags.txt")


def test_weight_decay_is_the_papers_with_and_without_the_penalty():
    assert [assemble(Config(lam=lam))[0].weight_decay for lam in (0.1, 0)] == [0, 0.01]


def test_default_folders_differ_exactly_when_the_runs_do():
    def name(**settings):
        return folder_name(Condition.of(settings))

    assert name() == name(steps=5, weight_decay=0, frac="30%") == "add-p113-frac0.3-lam0.1"
    long = [{"modes": range(1, 56)}, {"modes": range(1, 57)}]
    others = [{}, {"task": "sub"}, {"lr": 1e-4}, {"lr": 1e4}, {"tied": False}, {"weight_decay": 0.01}, *long]
    assert len({name(**settings) for settings in others}) == len(others)


def test_help_lists_every_flag(capsys):
    assert cli.run("grok", ["--help"]) == 0
    text = capsys.readouterr().out.replace(",", " ")
    assert text.index("The penalty:") < text.index("  --lam ") < text.index("The optimizer:") < text.index("  --lr ")
    for name in [*vars(Config()), "preset", "model", "penalty", "flagfile"]:
        assert f"  --{name} " in text


@pytest.mark.figures
def test_the_smallest_prime_runs_with_a_warning(capsys):
    assert cli.run("grok", as_flags(TINY | {"p": 3, "modes": "auto", "steps": 0})) == 0
    assert "the penalty is zero" in capsys.readouterr().err
    assert len(list(Path("runs").glob("div-p3-*/*.png"))) == 3


@pytest.mark.slow
@pytest.mark.figures
def test_all_seeds_diverging_fails_and_compare_shows_it(capsys):
    assert cli.run("grok", as_flags(TINY | {"lr": 1e30, "out": "$wild$"})) == 1
    assert "Stopped at step 20" in capsys.readouterr().out
    assert cli.run("grok", as_flags(TINY | {"out": "tame"})) == 0
    assert cli.run("compare", ["$wild$", "tame", "--out=both/curves.png"]) == 0
    out = " ".join(capsys.readouterr().out.split())
    assert "| lr 1e+30 | 0 of 2 seeds grokked, 2 diverged | >20, >20 | >20 | 20 |" in out
    assert "| lr 0.001 | 0 of 2 seeds grokked | >40, >40 | >40 | 40 |" in out
    assert cli.run("report", ["tame", "--out=again"]) == 0
    assert "seed 43: did not grok within 40 steps" in capsys.readouterr().out
    assert Path("again/spectrum.png").read_bytes() == Path("tame/spectrum.png").read_bytes()
    assert cli.run("compare", ["tame", "--out=both/curves.png/inside.png"]) == 2
    assert Path("both/curves.png").read_bytes().startswith(b"\x89PNG")


def test_compare_refuses_what_is_no_run(refusal):
    assert "nowhere is no run folder" in refusal("nowhere", "compare", status=1)
    assert "name the run folders" in refusal("", "compare")


def test_analyze_refuses_three_operands_by_the_flags_name(refusal):
    Path("logits.npy").touch()
    assert "--task: measuring another model's logits needs two" in refusal("logits.npy --task=a+b+c", "analyze")
