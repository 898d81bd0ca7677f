"""Lists of settings to conditions, and conditions to folders."""

from pathlib import Path

import numpy as np
import optax
import pytest
from helpers import TINY

from canonrep_jax import CanonrepError, Cluster, Config, grid, sweep
from canonrep_jax.config.condition import Condition
from canonrep_jax.launch import folder_names, sweep_plan
from canonrep_jax.launch.folder_names import folder_name


@pytest.mark.parametrize(
    ("name", "typed", "values"),
    [
        ("frac", "0.1, 0.2", [0.1, 0.2]),
        ("frac", "[10%,0.2,0.10,]", [0.1, 0.2]),
        ("frac", np.array([0.1, 0.2]), [0.1, 0.2]),
        ("steps", "3e4,30_000, 5", [30000, 5]),
        ("task", "DIV,division,Add", ["div", "add"]),
        ("lam", "0,1", [0, 1]),
        ("tied", "true,no", [True, False]),
        ("weight_decay", "auto,1", [None, 1]),
        ("batch_size", "64,full", [64, "full"]),
        ("modes", "3,1", [(1, 3)]),
        ("modes", [3, 1], [(1, 3)]),
        ("modes", "auto; 1,3;", [None, (1, 3)]),
        ("modes", "[1,3], [5]", [(1, 3), (5,)]),
        ("modes", [[1, 3], None], [(1, 3), None]),
        ("optimizer", "auto, a:b,a:b", [None, "a:b"]),
        ("preset", "Classic,", ["classic"]),
    ],
)
def test_a_list_as_people_type_it(name, typed, values):
    assert [cell[name] for cell in grid(**{name: typed})] == values


def test_an_optax_transformation_is_one_value_though_it_is_a_tuple():
    adam = optax.adam(0.1)
    assert grid(optimizer=adam) == [{"optimizer": adam}]


def test_without_a_penalty_its_kind_makes_no_second_condition():
    assert grid(lam=[0, 1], regularizer="features,scrambled") == [
        {"lam": 0},
        {"lam": 1, "regularizer": "features"},
        {"lam": 1, "regularizer": "scrambled"},
    ]


def names(entries=(), **settings):
    conditions = [Condition.of(cell) for cell in grid(**settings)]
    named = folder_names.name_conditions(conditions, Path("nowhere"), dict(entries))
    return {name: {"settings": each.settings, "custom": each.custom} for name, each in named.items()}


def test_adding_a_value_renames_no_folder():
    one, two = names(lam=0.1, steps=10), names(lam="0.1,1", steps=10)
    assert list(two) == [*one, "add-p113-frac0.3-lam1"]
    lengths = names(one, steps="10,20,30000")
    assert list(lengths) == [*one, *(f"add-p113-frac0.3-lam0.1-steps{steps}" for steps in (20, 30000))]
    assert list(names(lengths, steps=20)) == ["add-p113-frac0.3-lam0.1-steps20"]
    assert list(names(one, steps=20)) == list(one)  # which is carried on
    schedules = names(eval_every="10,20", steps=20)
    assert list(names(schedules, eval_every="10,20", steps=40)) == list(schedules)
    assert len(names(names(eval_every=10), eval_every="10,auto")) == 2


def test_a_folder_that_the_user_has_named_goes_to_no_other_condition():
    plain, mine = names(steps=4), names(steps=4, out="mine")
    assert list(names(plain | mine, steps=6)) == list(names(mine, steps=6)) == list(plain)


def test_a_long_name_shows_a_late_setting_in_which_the_conditions_differ():
    long = {"preset": "gromov", "p": 23, "frac": 0.5}
    named = names(**long, d_ff="8,16", optimizer=f"auto,{'my_package.' * 12}ideas:lion")
    assert [("d_ff8-" in name, "d_ff16-" in name, "optimizer_my_package" in name) for name in named] == [
        (True, False, False),
        (True, False, True),
        (False, True, False),
        (False, True, True),
    ]
    assert max(map(len, named)) <= 100


def test_a_long_name_stays_as_it_was_first_cut(tmp_path):
    long = {"preset": "gromov", "p": 23, "frac": 0.5}
    alone = names(**long, d_ff=8)
    (name,) = alone
    assert name == folder_name(Condition.of(long | {"d_ff": 8})) and "d_ff" not in name
    both = names(alone, **long, d_ff="8,16")
    assert name in both and sum("d_ff16" in each for each in both) == 1
    assert set(both) < set(names(both, **long, d_ff="8,16", init_scale="1,2"))
    assert list(names(both, **long, d_ff=16, steps=7)) == list(both)[1:]
    conditions = [Condition.of(cell) for cell in grid(**long, d_ff="8,16")]
    (tmp_path / name).mkdir()
    assert name in folder_names.name_conditions(conditions, tmp_path, {})


def test_two_spellings_of_one_run_are_one_condition():
    assert len(names(weight_decay="auto,0")) == 1


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ([], "from 1 to 10,000 conditions"),
        (iter(Config, None), "from 1 to 10,000 conditions"),
        ({"lam": [0, 1]}, r"grid\(...\) makes one"),
        ([{"lamda": 1}], "lamda: there is no such setting"),
        ([{"out": "../elsewhere"}], "must be a plain name"),
        ([{"optimizer": optax.adam(0.1)}, {"optimizer": optax.adam(0.2)}], "give each condition its own out"),
        ([TINY, TINY | {"modes": "2"}], "cannot tell all 12 classes apart"),
    ],
)
def test_a_bad_list_of_conditions_is_refused_before_anything_is_written(conditions, message, tmp_path):
    with pytest.raises(CanonrepError, match=message):
        sweep(conditions, out=tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_only_shapes_count_towards_compilations(tmp_path):
    traced = {"lam": "0,1", "weight_decay": "0,1", "lr": "0.1,0.2", "frac": "0.2,0.3", "modes": "1;5", "seed": "0,9"}
    cells = grid(**TINY | traced | {"task": "add,sub,mul,div", "steps": "1,2"})
    planned = sweep_plan.make_plan([Condition.of(cell) for cell in cells], tmp_path)
    assert [len(starts) for starts in planned.todo.values()] == [256, 256]  # 13 classes, and 12


@pytest.mark.parametrize(("typed", "minutes"), [(90, 90), ("2 hours", 120), ("04:00:00", 240), ("1-00:00:30", 1441)])
def test_time_limits(typed, minutes):
    assert Cluster(time_limit=typed).time_limit == minutes
