"""The contest's rules, on a trainer whose outcomes are known."""

import dataclasses
import math

import pandas as pd
import pytest
from helpers import MODEL, ROOT, copy_results, skip_rendering
from scripts import run_script

import speedrun
from canonrep_jax import Config
from speedrun_study import board, protocol
from speedrun_study.design import DESIGN, GIVEN, NOT_GIVEN, SEARCH_ALONE, Cell, Problem
from speedrun_study.protocol import Outcome, Trial


def stand_in(grok_step, val_acc=lambda config: 0.0, trained=None):
    def train(trial):
        config = Config(**trial.config)
        step = grok_step(config)
        step = step if step and step <= config.steps else None
        stable_step = step if trial.steps_to_stay else None
        if trained is not None:
            trained.append(trial)
        return Outcome(step, stable_step, val_acc(config), step + trial.steps_to_stay if step else config.steps, "a")

    return train


def on_division(method, **changes):
    own = DESIGN.methods[method]
    own = own._replace(problems=[each for each in own.problems if each.task == "div"], **changes)
    return dataclasses.replace(DESIGN, methods={method: own}, rule_groups=())


def contest(method, grok_step, **options):
    return protocol.contest(on_division(method), [method], stand_in(grok_step, **options))


def seeds_reported(table):
    return table.query("role == 'reported'").groupby("frac").size().to_dict()


def rows_of(text, start):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith(start)]


def test_all_competitors_get_the_same_model_and_only_their_own_help():
    assert DESIGN.tuning_seed not in DESIGN.seeds and not set(DESIGN.seeds) & {0, *Config().seeds}
    for method in (x for name, x in DESIGN.methods.items() if name != SEARCH_ALONE and x.table in (GIVEN, NOT_GIVEN)):
        for settings in (x for start in method.starts for x in (start, *protocol.neighbours(start))):
            config = Config(**DESIGN.shared | settings)
            assert (config.batch_size, config.d_model, config.dropout, config.steps) == (128, 128, 0.1, 5000)
            uses_a_group = config.lam or config.embed_lam or config.embed_init == "canonical"
            assert bool(uses_a_group and not config.spec.searched) == (method.table == GIVEN)


def test_each_cell_of_the_parts_has_the_parts_that_it_is_named_for():
    for use, pair in DESIGN.parts.items():
        for optimizer, name in zip(("adamw", "muon"), pair, strict=True):
            for config in (Config(**DESIGN.shared | start) for start in DESIGN.methods[name].starts):
                assert config.optimizer == optimizer
                assert (config.embed_init == "canonical") == (use in ("The start", "Both"))
                assert bool(config.lam) == bool(config.embed_lam) == (use in ("The penalties", "Both"))


def test_the_tuning_seed_alone_picks_the_candidate_however_far_from_the_start():
    def grok_step(config):  # the reported seeds like the other end
        best = 3.2 if config.seed == DESIGN.tuning_seed else 0.01
        return 400 + 50 * round(abs(math.log2(config.weight_decay / best)))

    table = contest("orthograd", grok_step).query("frac == 0.3")
    assert set(table.query("role == 'reported'").settings) == {"lr=0.003 weight_decay=3.2 orthograd=True"}
    assert table.query("role == 'tuning'").settings.is_unique and table.settings.str.contains("decay=6.4").any()


def test_grokfasts_own_parameters_are_tuned_and_its_authors_recipe_can_win():
    table = contest(
        "grokfast", lambda config: 400 if config.coupled_decay == 0.01 else 600 * bool(config.coupled_decay)
    )
    tried = " ".join(table.query("frac == 0.3 and role == 'tuning'").settings)
    assert all(word in tried for word in ("grokfast=12.5", "grokfast=2.0", "alpha=0.995", "alpha=0.98"))
    assert table.query("role == 'reported'").settings.str.contains("coupled_decay=0.01").all()


def test_where_none_groks_tuning_follows_a_clearly_better_accuracy_and_leaves_a_start_that_diverges():
    table = contest("decay", lambda config: None, val_acc=lambda x: 0.5 * (x.lr == 0.006) + 0.001 * x.weight_decay)
    assert set(table.query("role == 'reported'").settings) == {"lr=0.006 weight_decay=0.5"}
    table = contest("decay", lambda config: None, val_acc=lambda x: 0.5 if x.lr < 0.003 else math.nan)
    assert set(table.query("role == 'reported'").settings) == {"lr=0.0015 weight_decay=0.5"}


def test_a_method_fails_only_with_all_its_candidates_and_on_several_seeds():
    table = contest("decay", lambda x: 600 if x.frac >= 0.3 or (x.frac, x.lr) == (0.1, 0.0015) else None)
    assert seeds_reported(table) == {0.5: 5, 0.3: 5, 0.2: 2, 0.1: 5}
    assert table.query("frac == 0.2 and role == 'tuning'").steps_done.tolist() == [5000] * 5
    assert board.least_fraction(DESIGN, table.query("role == 'reported'")) == 0.1


def test_a_failure_on_half_of_the_table_ends_nothing_and_every_method_tries_a_tenth():
    assert seeds_reported(contest("decay", lambda x: 600 * (x.frac == 0.3))) == {0.5: 2, 0.3: 5, 0.2: 2, 0.1: 2}
    assert seeds_reported(contest("decay", lambda x: None)) == {0.5: 2, 0.3: 2, 0.1: 2}


@pytest.mark.parametrize("lucky", [DESIGN.tuning_seed, DESIGN.seeds[1]])
def test_one_seed_that_groks_gets_all_five_run_and_keeps_the_ladder_going(lucky):
    table = contest("canonical", lambda config: 600 if config.seed == lucky else None)
    assert seeds_reported(table) == dict.fromkeys([0.5, 0.3, 0.2, 0.15, 0.1, 0.05, 0.03, 0.02, 0.01], 5)
    assert board.least_fraction(DESIGN, table.query("role == 'reported'")) is None


@pytest.mark.parametrize(
    ("so_far", "stretch"),
    [
        (Outcome(), (1000, 50, True)),
        (Outcome(steps_done=1000), (5000, 200, True)),
        (Outcome(steps_done=5000), None),
        (Outcome(val_acc=math.nan, steps_done=50), None),
        (Outcome(300, None, 1, 300), (700, 50, False)),
        (Outcome(300, 300, 1, 700), None),
        (Outcome(300, 550, 1, 700), (950, 50, False)),  # it fell back in between
        (Outcome(300, None, 0.5, 700), (1000, 50, False)),
        (Outcome(850, 850, 1, 1000), (1400, 200, False)),
        (Outcome(4800, None, 1, 4800), (5000, 200, False)),
    ],
)
def test_a_trial_is_evaluated_finely_at_first_and_trains_until_it_has_stayed_grokked(so_far, stretch):
    trial = Trial(Cell("decay", Problem("div", 0.5)), "reported", 0, {}, {"steps": 5000}, steps_to_stay=400)
    settings = protocol.next_stretch(DESIGN, trial, so_far)
    assert stretch == (settings and (settings["steps"], settings["eval_every"], Config(**settings).stop_early))


def test_a_real_trial_stops_where_it_has_stayed_grokked():
    design = dataclasses.replace(DESIGN, early_steps=20, eval_every=(10, 20))
    config = MODEL | {"task": "div", "p": 13, "frac": 0.5, "modes": "1,2", "batch_size": 16, "num_seeds": 1}
    trial = Trial(Cell("a", Problem("div", 0.5)), "reported", 42, {}, config | {"steps": 100}, steps_to_stay=40)
    assert speedrun.run_trial(design, trial)._replace(val_acc=0, device=None) == Outcome(None, None, 0, 100)
    always = trial._replace(config=trial.config | {"grok_acc": 1e-9})
    assert speedrun.run_trial(design, always)._replace(val_acc=0, device=None) == Outcome(0, 0, 0, 40)


def test_a_failure_is_never_given_a_step_or_seconds_and_a_search_is_paid_for():
    table = contest("found_recipe", lambda config: 200 * (1 + config.seed % 10) if config.frac > 0.2 else None)
    times = {"seconds_per_step": {"found_recipe": {"median": 0.01}}, "search_seconds": {"0.5": 2, "0.1": 2}}
    text = board.leaderboard(DESIGN, table, times | {"device": "a"})
    title, steps = DESIGN.methods["found_recipe"].title, "600 (200–1,000)"
    assert rows_of(text, f"| {title}") == [[title, steps, steps, "0/2, 0%", "0/2, 0%", "0.3"]]
    assert rows_of(text, "| 0.") == [["0.5", title, steps, "76,800", "8"]]


def test_an_authors_set_up_is_not_tuned_and_its_examples_count_its_own_batch():
    table = contest("own_muon", lambda config: 100)
    examples = [row[3] for row in rows_of(board.leaderboard(DESIGN, table, {}), "| 0.")]
    assert examples == ["51,200"] * 2 and set(table.role) == {"reported"}


def test_only_what_the_file_lacks_is_trained_and_an_unfinished_cell_is_left_out(tmp_path):
    def run(design, trained):
        train = None if trained is None else stand_in(lambda x: 600 + 600 * (x.lr < 0.006), trained=trained)
        return protocol.contest(design, ["decay"], speedrun.remembering(design, tmp_path, train))

    design = dataclasses.replace(on_division("decay"), headline=[0.5])
    design.methods["decay"] = design.methods["decay"]._replace(problems=[Problem("div", 0.5)])
    first, again, more = [], [], []
    table = run(design, first)
    pd.testing.assert_frame_equal(run(design, again), table, check_dtype=False)
    assert len(first) == len(table) == len(speedrun.read_trials(tmp_path)) and not again
    design.methods["decay"] = design.methods["decay"]._replace(starts=[*design.methods["decay"].starts, {"lr": 1e-4}])
    assert run(design, None).empty
    assert len(run(design, more)) == len(table) + 1 and [each.settings for each in more] == [{"lr": 1e-4}]


def test_the_command_trains_only_the_methods_and_fractions_that_it_is_given(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(speedrun, "run_trial", lambda _, trial: stand_in(lambda config: 200)(trial))
    skip_rendering(monkeypatch)
    flags = ["--methods=lion,decay", "--notime", f"--out={tmp_path}"]
    assert run_script("speedrun", [*flags, "--fractions=30%"]) == 0
    assert set(speedrun.read_trials(tmp_path).groupby(["method", "frac"]).groups) == {("lion", 0.3), ("decay", 0.3)}
    assert rows_of(capsys.readouterr().out, "| Lion") == [["Lion, clipped", "200", "0.3"]]
    assert run_script("speedrun", [*flags, "--fractions=0.01"]) == 2
    assert "0.01 is not one of these methods' fractions, 0.04, 0.05," in capsys.readouterr().err


def test_the_search_alone_trains_nothing():
    table = protocol.run_cell(DESIGN, Cell(SEARCH_ALONE, Problem("div", 0.1)), lambda x: speedrun.run_trial(DESIGN, x))
    assert {(row["grok_step"], row["steps_done"], row["device"]) for row in table} == {(0, 0, None)}


def test_the_published_leaderboard_is_what_the_committed_trials_give(tmp_path):
    results = copy_results(tmp_path / "results")
    flags = ["--notrain", "--notime", f"--out={results / 'speedrun'}", f"--readme={results / 'speedrun.md'}"]
    assert run_script("speedrun", flags) == 0
    for name in ("speedrun.md", "speedrun/leaderboard.md"):
        assert (results / name).read_text() == (ROOT / "results" / name).read_text()
