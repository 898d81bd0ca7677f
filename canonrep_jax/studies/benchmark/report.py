"""The benchmark's figures as Markdown tables."""

from collections.abc import Iterator
from typing import Any

from canonrep_jax.results.markdown import table
from canonrep_jax.studies.claims import by_seed

JOB_COLUMNS = ("To the first step", "Evaluating", "Peak memory", "Grokking step by seed")
TITLES = {
    "seconds": "The whole command, s",
    "seconds_to_first_step": "To the first step, s",
    "compile_seconds": "Tracing and compiling, s",
    "training_seconds": "Training, s",
    "evaluation_seconds": "Evaluating, s",
    "steps_done": "Steps",
    "peak_gib": "Peak memory, GiB",
}


def _range(figure: dict[str, float], form: str, unit: str = "") -> str:
    return f"{figure['median']:{form}}{unit} ({figure['low']:{form}} to {figure['high']:{form}})"


def _job(job: dict[str, Any]) -> list[str]:
    return [
        f"{job['seconds']:.0f} s for {job['steps_done']} steps",
        f"{job['seconds_to_first_step']:.1f} s",
        f"{job['evaluation_seconds']:.1f} s",
        f"{job['peak_gib']:.2f} GiB",
        by_seed(job["grok_step"]),
    ]


def _turns(title: str, figures: dict[str, Any]) -> str:
    names = next(iter(figures.values()))
    rows = [[name, *(_range(by_name[name], ".4g") for by_name in figures.values())] for name in names]
    return table([title, *(TITLES[key] for key in figures)], rows)


def _grok_steps(steps: list[int | None] | None) -> str:
    if steps is None:
        return ""
    grokked = sorted(step for step in steps if step is not None)
    span = " to ".join(map(str, dict.fromkeys(grokked[:1] + grokked[-1:])))
    return span if len(grokked) == len(steps) else f"{len(grokked)} of {len(steps)}" + f" ({span})" * bool(span)


def reach_table(reach: dict[str, dict[str, list[int | None]]]) -> str:
    fractions = sorted({frac for by_fraction in reach.values() for frac in by_fraction}, key=float)
    rows = [[title, *(_grok_steps(steps.get(frac)) for frac in fractions)] for title, steps in reach.items()]
    return table(["Grokking steps", *(f"{float(frac):.0%}" for frac in fractions)], rows)


def length_table(lengths: dict[str, dict[str, Any]]) -> str:
    rows = [
        [
            length,
            _range(x["compile_seconds"], ".1f", " s"),
            _range(x["ms_per_seed_step"], ".3g"),
            _range(x["time_ratio"], ".1f", "×"),
            f"{x['products_ratio']:.1f}×",
        ]
        for length, x in lengths.items()
    ]
    return table(["Terms", "Starting", "ms per seed-step", "Growth of the time", "Growth of the products"], rows)


def _sections(figures: dict[str, Any]) -> Iterator[str]:
    if "device" in figures:
        versions = ", ".join(f"{name} {version}" for name, version in figures["versions"].items())
        yield f"{figures['device']}; default dtype {figures['default_dtype']}; {versions}."
    for name, cause in (figures.get("failed", {}) | figures.get("step", {}).get("failed", {})).items():
        yield f"Not measured: {name} ({cause})."
    if race := figures.get("step"):
        rates = ", ".join(f"{rate['median']:,.0f} in {dtype}" for dtype, rate in race["matmul_gflops"].items())
        yield f"Per seed-step: median (quartiles) of {figures['rounds']} rounds. PyTorch on {race['torch_device']}."
        yield table(
            ["Step", "ms", "Against PyTorch eager float32", f"Against {race['fastest_torch']}, the fastest"],
            [
                [name, _range(row["ms"], ".3g"), *(_range(row[key], ".2f", "×") for key in list(row)[1:])]
                for name, row in race["steps"].items()
            ],
        )
        yield f"The floor is {race['matrix_gflop']:.2f} GFLOP at the measured matmul rate (GFLOP/s: {rates})."
        over = ", ".join(f"{_range(ratio, '.2f', '×')} in {dtype}" for dtype, ratio in race["over_floor"].items())
        yield f"The step takes this many times its floor: {over}."
    if cost := figures.get("regularizer"):
        yield f"The penalty and the per-step metrics add {_range(cost, '+.1%')}: median (95% interval)."
    if job := figures.get("job"):
        yield table(["Cache", "Main job", *JOB_COLUMNS], [["cold", *_job(job)], ["warm", *_job(figures["warm_job"])]])
    if start := figures.get("start"):
        yield _turns("Short job", start)
    if throughput := figures.get("throughput"):
        rows = [[width, _range(ms, ".3g")] for width, ms in throughput["ms_per_seed_step"].items()]
        yield table(["Runs in one call", "ms per seed-step"], rows)
        yield "A sweep should use --vmap_width={width}, which is {pairs_per_call:,} pairs a call.".format(**throughput)
    if choices := figures.get("compiler"):
        rows = [
            [name, f"{x['compile_seconds']:.1f} s", _range(x["ms_per_seed_step"], ".3g")] for name, x in choices.items()
        ]
        yield table(["XLA's options", "Tracing and compiling", "ms per seed-step"], rows)
    if preset := figures.get("preset"):
        yield _turns("The fast preset, warm", preset)
    if reach := figures.get("reach"):
        yield reach_table(reach)
    for p, evaluation in figures.get("evaluation", {}).items():
        yield _turns(f"Two seeds at p = {p}", evaluation)
    if sizes := figures.get("sizes"):
        yield table(
            ["Seeds", "p", "Compiling", "Evaluation pass", "ms per seed-step", "Peak memory"],
            [
                [
                    size["seeds"],
                    size["p"],
                    f"{size['compile_seconds']:.1f} s",
                    f"{size['evaluation_seconds']:.2f} s",
                    f"{size['ms_per_seed_step']:.3g}",
                    f"{size['peak_gib']:.2f} GiB"
                    + (f", and {size['device_peak_gib']:.2f} on the device" if size["device_peak_gib"] else ""),
                ]
                for size in sizes
            ],
        )
    if lengths := figures.get("length"):
        yield length_table(lengths)
    if sweep := figures.get("sweep"):
        together, apart = sweep["seconds"], sweep["separate_seconds"]
        yield table(
            [f"{sweep['conditions']} conditions of {sweep['steps']} steps", "Time", "Speed", "Peak memory"],
            [
                ["A grok.py each", f"{apart:.0f} s", "1.00×", f"{sweep['separate_peak_gib']:.2f} GiB"],
                ["One sweep.py", f"{together:.0f} s", f"{apart / together:.2f}×", f"{sweep['peak_gib']:.2f} GiB"],
            ],
        )
    if speed := figures.get("device_per_core"):
        yield f"A CPU device per core trains at {_range(speed, '.2f', '×')} the speed of threads on one device."


def markdown(figures: dict[str, Any]) -> str:
    return "\n\n".join(_sections(figures))
