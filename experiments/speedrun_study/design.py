"""Who competes, from which settings it is tuned, and on what."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

Settings = Mapping[str, Any]
Axis = Callable[[float, int], float]  # a setting's value one step down (-1) or up (1) from this one


def times(factor: float) -> Axis:
    """Step by a factor, with rounding so that a step up and a step down end where they began."""
    return lambda value, direction: float(f"{value * factor**direction:.8g}")


AXES: dict[str, Axis] = {
    "lr": times(2),
    "weight_decay": times(2),
    "coupled_decay": times(2),
    "grokfast": times(2.5),
    "grokfast_alpha": lambda alpha, direction: round(1 - min((1 - alpha) / 2**direction, 1), 6),
    "lam": times(4),
    "max_norm": times(1.25),
}


class Problem(NamedTuple):
    task: str
    frac: float


def division(*fractions: float) -> tuple[Problem, ...]:
    return tuple(Problem("div", frac) for frac in fractions)


class Method(NamedTuple):
    title: str
    starts: Sequence[Settings]  # tuning moves those of their settings that have an axis and are not 0
    problems: Sequence[Problem]  # the most telling first
    table: str  # that shows it
    tuned: bool = True


class Cell(NamedTuple):
    method: str
    problem: Problem


NOT_GIVEN, GIVEN = "Not given the group", "Given the group"
PARTS, OWN_SET_UP = "Some parts only", "Near its authors' set-up"
SEARCH_ALONE = "search"

TENTH = division(0.1)
HEADLINE = division(0.1, 0.5)
LADDER = division(0.5, 0.3, 0.1, 0.2, 0.15, 0.05)
DOWN_TO_10, DOWN_TO_20, DOWN_TO_30 = LADDER[:5], LADDER[:4], LADDER[:3]  # each with a tenth. They save time
S5, D60 = Problem("symmetric:5", 0.1), Problem("dihedral:60", 0.1)
DOWN_TO_4 = (*LADDER, *division(0.04), S5, D60)
DOWN_TO_1 = (*LADDER, *division(0.03, 0.02, 0.01), S5, D60)
LESS_OF_S5 = (Problem("symmetric:5", 0.05), Problem("symmetric:5", 0.03))

# The canonical recipe is Muon, the start and the penalties, for a V* that is small: four modes of division.
MUON: dict[str, Any] = {"optimizer": "muon", "lr": 0.02, "weight_decay": 0.5}
START: dict[str, Any] = {"delta": 0.4, "embed_init": "canonical"}
PENALTIES: list[dict[str, Any]] = [{"delta": 0.4, "lam": 0.01, "embed_lam": weight} for weight in (1000, 10)]
ADAMW: dict[str, Any] = {"lr": 2e-3, "weight_decay": 1}
FOUND: dict[str, Any] = {"structure": "found"}
RECIPES = [MUON | each | START for each in PENALTIES]
TWO_MODES = RECIPES[0] | {"lr": 0.01, "delta": 3, "lam": 0.001}  # for the least data

# The rivals' own recipes. Nine times a rate of 0.001 gives Muon's updates the size that its authors' 0.02 does.
AUTHORS_GROKFAST: dict[str, Any] = {"lr": 1e-3, "weight_decay": 0, "grokfast": 5, "grokfast_alpha": 0.99}
AUTHORS_GROKFAST |= {"coupled_decay": 0.005, "clip_norm": 0}
AUTHORS_MUON: dict[str, Any] = {"optimizer": "muon", "lr": 1e-3, "hidden_rate": 9, "weight_decay": 0.01, "clip_norm": 0}
AUTHORS_LION: dict[str, Any] = {"optimizer": "lion", "lr": 1e-3, "weight_decay": 0, "beta2": 0.97, "clip_norm": 0}
AUTHORS_LION |= {"warmup_steps": 10, "max_norm": 1.75, "max_norm_of": "all_rows"}
MILDER_MUON = MUON | {"lr": 0.005, "weight_decay": 0.1}
MILDER_ADAMW: dict[str, Any] = {"lr": 1.5e-3, "weight_decay": 0.125}  # weight decay's own winner on half of the table
GROKFAST: dict[str, Any] = {"lr": 1.5e-3, "weight_decay": 1, "grokfast": 2, "grokfast_alpha": 0.98}
STABLEMAX: dict[str, Any] = {"lr": 3e-3, "weight_decay": 0.5, "stablemax": True}
ORTHOGRAD: dict[str, Any] = {"lr": 3e-3, "weight_decay": 0.2, "orthograd": True}
TINY_EPS: dict[str, Any] = {"adam_eps": 1e-25}  # that of Prieto et al.
CAP: dict[str, Any] = {"max_norm": 1.0}
# With little data most settings stay at chance, where tuning has nothing to climb. These won with a little more.
DECAYED_MUON = MILDER_MUON | {"weight_decay": 0.8}
LOOSER_LION = AUTHORS_LION | {"lr": 2e-3, "max_norm": 2.734375}
MUONS = [MILDER_MUON, AUTHORS_MUON, DECAYED_MUON]
# Their models are two blocks whose embeddings are neither scaled nor tied. Muon's starts with weights of about 0.02.
AUTHORS_MODEL: dict[str, Any] = {"architecture": "nanda", "tied": False, "dropout": 0, "batch_size": 512, "steps": 2000}
OWN_MUON = AUTHORS_MUON | AUTHORS_MODEL | {"init_scale": 0.25, "adam_eps": 1e-8, "warmup_steps": 0}

# The rivals may use weight decay too, since it is what helps most.
METHODS = {
    "decay": Method("Weight decay", [{"lr": 3e-3, "weight_decay": 0.5}], DOWN_TO_4, NOT_GIVEN),
    "grokfast": Method("Grokfast-EMA", [GROKFAST, AUTHORS_GROKFAST, GROKFAST | MILDER_ADAMW], DOWN_TO_20, NOT_GIVEN),
    "orthograd": Method("⊥Grad", [ORTHOGRAD, ORTHOGRAD | TINY_EPS], DOWN_TO_20, NOT_GIVEN),
    "stablemax": Method(
        "StableMax", [STABLEMAX, STABLEMAX | TINY_EPS, STABLEMAX | MILDER_ADAMW], DOWN_TO_20, NOT_GIVEN
    ),
    "muon": Method("Muon", MUONS, DOWN_TO_10, NOT_GIVEN),
    "capped_muon": Method("Muon, capped", [x | CAP for x in MUONS], DOWN_TO_30, NOT_GIVEN),
    "lion": Method("Lion, clipped", [AUTHORS_LION, LOOSER_LION], DOWN_TO_30, NOT_GIVEN),
    "found_recipe": Method("Canonical recipe, found", [x | FOUND for x in RECIPES], DOWN_TO_4, NOT_GIVEN),
    SEARCH_ALONE: Method("The search alone", [FOUND | {"steps": 0}], DOWN_TO_4, NOT_GIVEN),
    "canonical": Method("The paper's penalty", [{"lr": 3e-3, "weight_decay": 0, "lam": 0.1}], DOWN_TO_1, GIVEN),
    "recipe": Method("Canonical recipe", [*RECIPES, TWO_MODES], DOWN_TO_1 + LESS_OF_S5, GIVEN),
    "start": Method("Start, AdamW", [ADAMW | START], TENTH, PARTS),
    "embedding": Method("Penalties, AdamW", [ADAMW | x for x in PENALTIES], TENTH, PARTS),
    "both": Method("Start and penalties, AdamW", [ADAMW | x | START for x in PENALTIES], TENTH, PARTS),
    "muon_start": Method("Start, Muon", [MUON | START, MILDER_MUON | START], TENTH, PARTS),
    "muon_embedding": Method("Penalties, Muon", [MUON | x for x in PENALTIES], TENTH, PARTS),
    "own_muon": Method("Muon", [OWN_MUON], HEADLINE, OWN_SET_UP, tuned=False),
    "own_capped_muon": Method("Muon, capped", [OWN_MUON | CAP], HEADLINE, OWN_SET_UP, tuned=False),
    "own_lion": Method("Lion, clipped", [AUTHORS_LION | AUTHORS_MODEL], HEADLINE, OWN_SET_UP, tuned=False),
}


@dataclass(frozen=True)
class Design:
    shared: Settings  # by all trials
    methods: Mapping[str, Method]
    task: str  # of the ladder
    headline: Sequence[float]  # the fractions of it at which seeds are timed, and have to stay grokked
    parts: Mapping[str, tuple[str, str]]  # for each use of the group, the methods with AdamW and with Muon
    rule_groups: Sequence[Problem]  # on these, V* is set against the irreps that a search on loss alone takes
    rule_method: str
    tuning_seed: int = 100
    seeds: range = range(1000, 1005)
    seeds_to_fail: int = 2  # where no candidate has grokked, the others are run only if one of the first so many does
    early_steps: int = 1000
    eval_every: tuple[int, int] = (50, 200)  # in the early steps, and after them
    steps_to_stay: int = 400

    def spacing(self, step: int) -> int:
        """Count the steps between the evaluation at this step and the one before."""
        return self.eval_every[step > self.early_steps]

    def next_evaluation(self, step: int) -> int:
        """Return the first step with an evaluation, from this one on."""
        return math.ceil(step / self.spacing(step)) * self.spacing(step)

    def cells(self, methods: Collection[str]) -> list[Cell]:
        """List all that may be run, in the order to run it: each method's first problem, then each one's second."""
        places = []
        for name in methods:
            rules = self.rule_groups if name == self.rule_method else ()
            problems = dict.fromkeys([*self.methods[name].problems, *rules])
            places += [(place, Cell(name, problem)) for place, problem in enumerate(problems)]
        return [cell for _, cell in sorted(places, key=lambda each: each[0])]


DESIGN = Design(
    shared={"lam": 0, "batch_size": 128, "steps": 5000, "snapshot_steps": "none"},
    methods=METHODS,
    task="div",
    headline=(0.5, 0.1),
    parts={
        "Nothing": ("decay", "muon"),
        "The start": ("start", "muon_start"),
        "The penalties": ("embedding", "muon_embedding"),
        "Both": ("both", "recipe"),
    },
    rule_groups=(S5, Problem("alternating:5*cyclic:2", 0.1), Problem("dihedral:5*dihedral:6", 0.1)),
    rule_method="canonical",
)
