import itertools
import json
import math
import random

import numpy as np
import pytest
from helpers import ROOT, tiny

from canonrep_jax import CanonrepError, Config, canonical_subspace, grid, load, make_task, train
from canonrep_jax.config.condition import Condition
from canonrep_jax.launch.folder_names import folder_name
from power import TASKS

pytestmark = pytest.mark.filterwarnings("ignore:.*leaves out")


def random_formula(rng, depth):
    """Its text, and its value in Python's own integers. An inverse that does not exist raises ValueError."""
    if not depth:
        leaf = rng.choice(["a", "b", rng.randrange(10**12)])
        return str(leaf), lambda a, b, p: {"a": a, "b": b}.get(leaf, leaf)
    (s, f), (t, g) = (random_formula(rng, rng.randrange(depth)) for _ in range(2))
    k = rng.choice([0, 1, 2, 3, -1, -2, 10**15 + 7])
    return rng.choice(
        [
            (f"({s})+({t})", lambda *x: f(*x) + g(*x)),
            (f"({s})-({t})", lambda *x: f(*x) - g(*x)),
            (f"({s})*({t})", lambda *x: f(*x) * g(*x)),
            (f"({s})/({t})", lambda *x: f(*x) * pow(g(*x), -1, x[2])),
            (f"({s})^{k}", lambda *x: pow(f(*x), k, x[2])),
            (f"-({s})", lambda *x: -f(*x)),
            (f"({s}) if b%3==1 else ({t})", lambda *x: f(*x) if x[1] % 3 == 1 else g(*x)),
        ]
    )


@pytest.mark.parametrize("p", [2, 7, 12, 25])
def test_random_formulas_against_pythons_integers(p):
    rng, checked = random.Random(p), 0
    for text, value in (random_formula(rng, 4) for _ in range(60)):
        expected = np.full((p, p), -1)
        for a, b in itertools.product(range(p), repeat=2):
            try:
                expected[a, b] = (a + value(a, b, p)) % p
            except ValueError:
                continue
        np.testing.assert_array_equal(make_task(f"a+({text})", p, structure="add").labels, expected, text)
        checked += (expected >= 0).sum()
    assert checked > 30 * p * p


@pytest.mark.parametrize(
    "text", ["a-b-a*b", "-a**2+b", "a-(b-3)*2**3**2", "a*-b", "(a+b)**2*a", "a%2+b", "a-b if a<b else b"]
)
def test_operators_bind_as_in_python(text):
    expected = [[eval(text, {"a": a, "b": b}) % 11 for b in range(11)] for a in range(11)]
    assert make_task(text, 11, structure="add").labels.tolist() == expected


@pytest.mark.parametrize("condition", ["(b%2==1)", "((b % 2) == 1)", "(b%2)==1", "[(b is odd)]", "(b odd),"])
def test_a_condition_may_have_brackets(condition):
    assert Config(task=f"(a if {condition} else a*b)", p=7).task == "a if b%2==1 else a*b"


@pytest.mark.parametrize(
    "text", ["a^2 + a*b + b^2", "x**2+x*y+y**2", "x²+xy+y²", "A^2+AB+B^2", "a^2+a·b+b^2 mod p", " (a^2)+a b+b^{2} "]
)
def test_spellings_of_one_formula(text):
    assert Config(task=text).task == "a^2+a*b+b^2"


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        *[("A5", "alternating:5"), ("a 4", "alternating:4"), ("A4 x C2", "alternating:4*cyclic:2"), ("add", "add")],
        *[("C2 x C3", "cyclic:2*cyclic:3"), ("a*b", "a*b"), ("xy", "a*b"), ("a³", "a^3"), ("a-3", "a-3")],
        *[("2a+b", "2*a+b"), ("a(2+b)", "a*(2+b)"), ("aba⁻¹", "a*b*a^-1"), ("1+b", "1+b")],
    ],
)
def test_groups_and_formulas_are_told_apart(text, normal):
    assert Config(task=text).task == normal


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a+*b", "is missing, at character 3: a\\+▶\\*b"),
        ("a+c", "c is an operand only if b is one too, at character 3"),
        ("(a+b", "\\) is missing, at character 5"),
        ("a+y", "either a and b, or x and y, at character 3"),
        ("a+0.5", "at character 4"),
        ("a^(9^9^9)", "over the limit of 10\\^18"),
        ("(" * 30 + "a" + ")" * 30, "nested more deeply than the limit of 20"),
        ("a+" * 2000 + "b", "over the limit of 2,000"),
        ("a+__import__('os').getpid()", "__import__ is not a, b"),
        ("a/2b", "could multiply or divide"),
        ("a/(b-b)", "undefined for every pair"),
        ("a+b mod 7", "--p sets the modulus"),
        ("a if (b%2==1 else b", "\\) is missing, at character 14"),
    ],
    ids=range(13),
)
def test_a_bad_formula_is_refused_at_its_place(text, message):
    with pytest.raises(CanonrepError, match=f"^task: .*{message}"):
        Config(task=text)


def test_an_undefined_division_leaves_its_pairs_out_and_says_how_many():
    with pytest.warns(UserWarning, match="leaves out 96 of the 144 pairs"):
        labels = make_task("a/b", 12, structure="add").labels
    assert np.flatnonzero((labels >= 0).all(axis=0)).tolist() == [1, 5, 7, 11]


@pytest.mark.parametrize("p", [4, 8, 9, 15, 24])
@pytest.mark.parametrize(("name", "power"), [("mul", 1), ("div", -1)])
def test_mul_and_div_run_over_the_units(name, power, p):
    task, units = make_task(name, p), [x for x in range(p) if math.gcd(x, p) == 1]
    assert task.elements.tolist() == units
    assert task.elements[task.labels].tolist() == [[a * pow(b, power, p) % p for b in units] for a in units]
    P, shift = canonical_subspace(task).projector, make_task("mul", p).labels[-1]
    np.testing.assert_allclose(P[np.ix_(shift, shift)], P, atol=1e-9)


def test_logits_over_all_residues_are_read_at_the_units():
    subspace, rng = canonical_subspace(make_task("mul", 21)), np.random.default_rng(0)
    units = subspace.task.elements
    logits = 9 * np.eye(23)[np.outer(range(21), range(21)) % 21] + rng.normal(size=(21, 21, 23))
    own, mask = logits[np.ix_(units, units, units)], rng.random((21, 21)) < 0.5
    assert subspace.penalty(logits[1], first_column=1) == pytest.approx(subspace.penalty(logits[1][:, units]))
    whole, trimmed = subspace.analyze(logits, mask), subspace.analyze(own, mask[np.ix_(units, units)])
    assert whole.metrics["val_acc"] == 1 and whole.metrics == pytest.approx(trimmed.metrics, nan_ok=True)


@pytest.mark.filterwarnings("error")
def test_the_formula_of_an_operation_is_that_operation():
    for formula, name in (("a+b", "add"), ("a-b", "sub"), ("a*b", "mul"), ("a/b", "div")):
        ours, named = make_task(formula, 13), make_task(name, 13)
        np.testing.assert_array_equal(ours.labels, named.labels)
        np.testing.assert_allclose(*(canonical_subspace(x).projector for x in (ours, named)), atol=1e-9)
    with pytest.raises(CanonrepError, match="structure: add has its own"):
        Config(task="add", structure="mul")


@pytest.mark.parametrize("p", [11, 97])
def test_a_formulas_group_is_the_one_that_gives_its_answer(p):
    products = ["a*b^2", "a^2/b", "3*a*b", "-b/a", "(a*b)^3", "1/(a*b)", "a*b+b*a", "a*b+a", "2^a*b", "(a+1)*(b+2)"]
    others = ["a^2+b^2", "2*a-3*b+1", "(a+b)*(a-b)", "1/a+b", "a^3", "a^2+a*b+b^2", "a^3+a*b", "a^b", "(a+b)^2"]
    assert {Config(task=task, p=p).structure for task in products} == {"mul"}
    assert {Config(task=task, p=p).structure for task in others} == {"add"}
    for task in ("a*b+1", "a*b+a+b", "1/(a+b)", "a^2/b-3"):
        with pytest.raises(CanonrepError, match=r"^structure: .* neither add nor multiply .*--structure=add"):
            Config(task=task, p=p)
        assert [Config(task=task, p=p, structure=x).n for x in ("add", "found")] == [p, p]


def test_a_product_says_when_it_leaves_out_more_than_zero():
    with pytest.warns(UserWarning, match="leaves out 128 of the 144 pairs"):
        assert make_task("a*b", 12).elements.tolist() == [1, 5, 7, 11]
    assert [Config(task=task, p=p, frac=0.5).structure for task, p in (("a*b", 2), ("2*a*b", 12))] == ["add", "add"]


def test_a_product_that_was_trained_on_the_additive_modes_opens_and_resumes_as_that(tmp_path):
    def name(**settings):
        return folder_name(Condition.of({"task": "a*b", **settings}))

    assert name(structure="add").endswith("-p113-frac0.3-lam0.1")  # as 0.1.0 named both
    assert name() == name(structure="mul") == name(structure="add") + "-structure_mul"
    settings = {"task": "a*b", "out": tmp_path, "num_seeds": 1}
    train(tiny(**settings, structure="add", steps=0), verbose=False)
    assert load(tmp_path).snapshot(42).labels.shape == (13, 13)
    with pytest.raises(CanonrepError, match="another run, where --structure is add, not mul"):
        train(tiny(**settings, steps=0), verbose=False)
    assert train(tiny(**settings, structure="add", steps=1), verbose=False).summary["steps_done"] == 1


def test_the_committed_study_was_trained_with_the_structures_that_its_tasks_have():
    for number, task in enumerate(TASKS.values(), 1):
        stored = json.loads((ROOT / f"results/power/task{number:02}-with/config.json").read_text())["settings"]
        assert (stored["task"], stored["structure"]) == (Config(**task).task, Config(**task).structure)


def test_power_et_als_twelve_tasks():
    p, labels = 97, [make_task(x["task"], x.get("p"), group=x.get("group")).labels for x in TASKS.values()]
    a, b = np.mgrid[:p, :p]
    quotient = a * np.array([pow(x, p - 2, p) for x in range(p)])[b] % p
    modular = [a + b, a - b, quotient[1:, 1:] - 1, np.where(b % 2, quotient, a - b), a**2 + b**2, a**2 + a * b + b**2]
    modular += [a**2 + a * b + b**2 + a, a**3 + a * b, a**3 + a * b**2 + b]
    elements = list(itertools.permutations(range(5)))
    index = {x: i for i, x in enumerate(elements)}
    words = [lambda x, y, i: x[y[i]], lambda x, y, i: x[y[x.index(i)]], lambda x, y, i: x[y[x[i]]]]
    in_s5 = [[[index[tuple(w(x, y, i) for i in range(5))] for y in elements] for x in elements] for w in words]
    for ours, expected in zip(labels, [*(x % p for x in modular), *in_s5], strict=True):
        np.testing.assert_array_equal(ours, expected)


def test_a_word_has_no_sums():
    with pytest.raises(CanonrepError, match="only products, quotients and whole powers, at character 2"):
        Config(task="a+b", group="S3")


def test_a_sweep_lists_formulas_and_gives_each_its_own_folder():
    cells = grid(task="(a+b)^2, a*b, a^b, a/b, a/b if b is odd, else a-b, (a-b)*(a+b)")
    tasks = ["(a+b)^2", "a*b", "a^b", "a/b", "a/b if b%2==1 else a-b", "(a-b)*(a+b)"]
    assert [cell["task"] for cell in cells] == tasks
    names = {folder_name(Condition.of(cell)) for cell in cells}
    assert len(names) == 6 and all(name[0].isalnum() and not set(name) & set("/*^()% ") for name in names)
