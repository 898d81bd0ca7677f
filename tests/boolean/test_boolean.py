"""The exact analysis of functions on {±1}^d."""

import itertools
import json
import shlex
from fractions import Fraction

import numpy as np
import pytest
from helpers import ROOT
from scipy.linalg import hadamard

from canonrep_jax import CanonrepError, cli
from canonrep_jax.boolean import analyze, polynomial, syntax
from canonrep_jax.boolean import polynomial as poly

EXAMPLES = json.loads((ROOT / "tests/data/boolean_examples.json").read_text())


def assert_matches(found, example):
    compared = set(example) & set(found) - {"d", "epsilon"}
    assert compared
    for name in compared:
        assert found[name] == pytest.approx(example[name], rel=1e-9, abs=1e-12), name


def random_polynomial(rng, d, terms):
    monomials = (tuple(np.flatnonzero(rng.random(d) < 0.4).tolist()) for _ in range(terms))
    return poly.collect((S, Fraction(int(rng.integers(1, 9)), 3)) for S in monomials)


@pytest.mark.parametrize("kind", ["leap", "stability", "min_degree", "length_generalization"])
def test_the_lectures_examples(kind):
    for example in EXAMPLES[kind]:
        given = {"unseen": example.get("unseen"), "radius": example.get("r"), "d": example.get("d")}
        found = analyze(example["f"], **given)
        assert_matches(found, example)
        for j, coefficient in enumerate(example.get("coefficient_by_degree", [])):
            assert found["interpolator"][poly.key_of(range(j))] == coefficient


def test_a_truth_table_and_a_family_give_the_same():
    table = [np.sign(sum(x)) for x in itertools.product([1, -1], repeat=3)]
    for f in (table, np.reshape(table, (2, 2, 2)), "majority:3", "Majority(3)"):
        assert analyze(f)["coefficients"] == EXAMPLES["fourier"][0]["coefficients"]
    assert analyze([1, 1, -1, -1])["coefficients"] == {"0": 1}
    assert analyze("staircase:4")["sample_exponents"] == {"network": 1, "kernel": 4}
    assert analyze("parity:4")["sample_exponents"] == {"network": 3, "kernel": 4}
    values = np.random.default_rng(0).normal(size=32)
    np.testing.assert_allclose(poly.walsh_hadamard(values), hadamard(32) @ values, atol=1e-12)
    np.testing.assert_allclose(poly.values_at(poly.from_truth_table(values), poly.cube(5)), values, atol=1e-12)


def test_leap_is_the_best_over_all_orders_and_stepping_stones_bring_it_to_one():
    def largest_step(order):
        return max(len(set(S).difference(*order[:i])) for i, S in enumerate(order))

    rng = np.random.default_rng(0)
    for f in (random_polynomial(rng, 7, 5) for _ in range(100)):
        leap, order = polynomial.leap(f)
        assert sorted(order) == sorted(f)
        assert leap == largest_step(order) == min(map(largest_step, itertools.permutations(f)))
        assert polynomial.leap(f | dict.fromkeys(polynomial.stepping_stones(f), 1))[0] == 1


@pytest.mark.parametrize("unseen", ["x0+x1+x2=1", "x1=x3", "x0=-1, x2*x3=1", "0.1x0+0.2x1=0.3", "x0=x1=x2=x3=-1"])
def test_the_interpolator_is_the_limit_of_ever_steeper_charges_on_degree(unseen):
    f, points = random_polynomial(np.random.default_rng(len(unseen)), 5, 8), poly.cube(5)
    hidden = np.all([np.abs(poly.values_at(each, points)) < 1e-9 for each in syntax.equations(unseen)], axis=0)
    discounts = 0.01 ** np.bitwise_count(np.arange(32))
    values = poly.values_at(f, points)
    dense = discounts * np.linalg.lstsq(hadamard(32)[~hidden] * discounts[None], values[~hidden], rcond=1e-15)[0]
    found = analyze(poly.as_text(f), unseen=unseen, d=5)
    keys = [poly.key_of(poly.monomial_at(place, range(5))) for place in range(32)]
    np.testing.assert_allclose([found["interpolator"].get(key, 0) for key in keys], dense, atol=5e-3)
    assert found["gotu_mse"] == pytest.approx(np.mean((hadamard(32) @ dense - values)[hidden] ** 2), rel=5e-3, abs=1e-4)


def test_a_ball_is_fitted_by_degree_r_and_its_cost_does_not_follow_d():
    f, points = random_polynomial(np.random.default_rng(1), 6, 8), poly.cube(6)
    found = analyze(poly.as_text(f), radius=2, d=6)["interpolator"]
    g = {tuple(map(int, key.split(","))) if key else (): c for key, c in found.items()}
    seen = (points < 0).sum(axis=1) <= 2
    np.testing.assert_allclose(poly.values_at(g, points)[seen], poly.values_at(f, points)[seen], atol=1e-9)
    assert polynomial.degree(g) == 2
    assert analyze("x0*x500*x999", radius=1, d=1000)["gotu_mse"] == pytest.approx(8)
    assert analyze("x0*x999", unseen="x0=-1,x999=-1", d=10**6)["gotu_mse"] == 16
    assert analyze("x0*x1", radius=99_000, d=100_000)["gotu_mse"] == 0


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        ("(x0 + x1)^2", "2 + 2*x0*x1"),
        ("-x0**2 - -x1³", "-1 + x1"),
        ("x1*x0*x1 + 0.1x2 + 0.2x2 - 0.3x2", "x0"),
        ("1/2x0 + x1/4 + ½x2", "1/2*x0 + 1/4*x1 + 1/2*x2"),
        ("f_1(x) = X_0 x_{12} − 1.5e-1·x[3]", "-3/20*x3 + x0*x12"),
        ("[1-x0]{1+x0}", "0"),
        ("x0^1001 + x1^{2} + x2^0", "2 + x0"),
        ("2(parity:2 + staircase 2)\n", "2*x0 + 4*x0*x1"),
    ],
)
def test_polynomials_as_people_write_them(text, normal):
    assert poly.as_text(syntax.polynomial(text)) == normal
    assert syntax.polynomial(normal) == syntax.polynomial(text)


BAD = {
    "--f='x0 + * x1'": "--f: expected a number, a variable or a bracket, at character 6: x0 + ▶* x1",
    "--f='x0*(x1+1'": "this bracket is never closed, at character 4",
    "--f='(x0]'": "expected ), at character 4",
    "--f='1,5*x0'": "write decimals with a point",
    "--f='x0 2'": "expected an operator, at character 4",
    "--f='__import__(1)'": "at character 1",
    "--f=a*b": "variables are x0, x1",
    "--f=": "at character 1",
    "--f=x0/x1": "only a number other than 0 can divide",
    "--f=x0/0": "only a number other than 0 can divide",
    "--f=x0^0.5": "a power must be a whole number",
    "--f=parity": "parity needs a size",
    "--f=majority:4": "an odd number",
    "--f=1e999999999": "the number is too long",
    "--f=9^999999999": "over the limit of 256 bits",
    "--f=x1000000": "over the limit of 1,000,000",
    "--f=" + "x0+" * 7000: "over the limit of 20,000",
    "--f=" + "(" * 60: "nested over the limit of 50",
    "--f=majority:15*majority:15": "over the limit of 200,000 terms",
    "--f=parity:1000+x1000": "1,001 variables, over the limit",
    "--f=parity:100 --radius=50": "--radius: expanding the interpolator takes over the limit",
    "--f=x0 --unseen=x0": "--unseen: expected =",
    "--f=x0 --unseen=x0^2=1": "--unseen: it holds at every point, so the seen set is empty",
    "--f=x0*x1 --unseen=x0=0": "--unseen: it holds at no point, so nothing is unseen; the variables are 1 or -1",
    "--f=parity:3 --radius=3": "--radius: 3 leaves nothing unseen, since d is 3",
    "--f=x0 --unseen=parity:11=1": "11 variables, over the limit of 10",
    "--f=x0 --radius=-1": "--radius: -1 is less than 0",
    "--f=x0 --radius=1 --unseen=x0=1": "--radius: cannot go with unseen",
    "--f=x5 --d=5": "--d: 5 is too few for x5",
    "--json": "--f: name a target",
}


@pytest.mark.parametrize("line", BAD, ids=lambda line: line[:30])
def test_bad_input_is_refused_at_its_place(line, capsys):
    assert cli.run("analyze_boolean", shlex.split(line)) == 2
    out, errors = capsys.readouterr()
    assert not out and BAD[line] in errors and errors.count("\n") == 1


@pytest.mark.parametrize("table", [[1, 2, 3], [], [1, np.nan], 5, ["a", "b"]])
def test_bad_truth_tables(table):
    with pytest.raises(CanonrepError, match="truth table"):
        analyze(table)


def test_the_command_prints_both_forms(capsys):
    f1 = EXAMPLES["min_degree"][1]
    assert cli.run("analyze_boolean", [f"--f={f1['f']}", "--unseen=x0*x1*x2=-1", "--json"]) == 0
    assert_matches(json.loads(capsys.readouterr().out), f1)
    assert cli.run("analyze_boolean", ["--f=-x0*x1", "--unseen=x0=1"]) == 0
    assert "interpolator  x1\n" in capsys.readouterr().out
