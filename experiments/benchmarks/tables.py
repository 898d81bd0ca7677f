"""The benchmark's figures as Markdown tables."""

from collections.abc import Iterator

from benchmarks.commands import Figures
from common import by_seed, of, span, table

TITLES = {
    "seconds": "The whole command, s",
    "seconds_to_first_step": "To the first step, s",
    "compile_seconds": "Tracing and compiling, s",
    "evaluation_seconds": "Evaluating, s",
    "peak_gib": "Peak memory, GiB",
}


def ranged(figure: dict[str, float], form: str, unit: str = "") -> str:
    return f"{figure['median']:{form}}{unit} ({figure['low']:{form}} to {figure['high']:{form}})"


def failures(figures: Figures) -> dict[str, str]:
    """Return why each part or contender that is missing could not be measured."""
    return figures.get("failed", {}) | figures.get("step", {}).get("failed", {})


def race_sections(race: Figures, rounds: int) -> Iterator[str]:
    yield f"Per seed-step: median (quartiles) of {rounds} rounds. PyTorch on {race['torch_device']}."
    rows = []
    for name, row in race["steps"].items():
        speedups = [ranged(row[key], ".2f", "×") for key in ("speedup_over_eager", "speedup_over_fastest_torch")]
        rows.append([name, ranged(row["ms"], ".3g"), *speedups])
    yield table(["Step", "ms", "Against PyTorch eager float32", f"Against {race['fastest_torch']}, the fastest"], rows)
    rates = ", ".join(f"{rate['median']:,.0f} in {dtype}" for dtype, rate in race["matmul_gflops"].items())
    yield f"The floor is {race['matrix_gflop']:.2f} GFLOP at the measured matmul rate (GFLOP/s: {rates})."
    over = ", ".join(f"{ranged(ratio, '.2f', '×')} in {dtype}" for dtype, ratio in race["over_floor"].items())
    yield f"The step takes this many times its floor: {over}."


def job_table(jobs: dict[str, Figures]) -> str:
    rows = []
    for cache, job in jobs.items():
        whole = f"{job['seconds']:.0f} s for {job['steps_done']} steps"
        parts = [f"{job['seconds_to_first_step']:.1f} s", f"{job['evaluation_seconds']:.1f} s"]
        rows.append([cache, whole, *parts, f"{job['peak_gib']:.2f} GiB", by_seed(job["grok_step"])])
    return table(["Cache", "Main job", "To the first step", "Evaluating", "Peak memory", "Grokking step by seed"], rows)


def turns_table(title: str, figures: Figures) -> str:
    names = next(iter(figures.values()))
    rows = [[name, *(ranged(by_name[name], ".4g") for by_name in figures.values())] for name in names]
    return table([title, *(TITLES[key] for key in figures)], rows)


def waits_table(waits: Figures) -> str:
    columns = ("this", "other", "this over other")
    rows = [[title, *(ranged(x[name], ".2f") if name in x else "" for name in columns)] for title, x in waits.items()]
    return table(["Warm", "Seconds", "The other checkout's", "This over the other"], rows)


def reach_cell(steps: list[int | None] | None) -> str:
    if steps is None:
        return ""
    grokked = [step for step in steps if step is not None]
    if len(grokked) == len(steps):
        return span(grokked, "d")
    tally = of(step is not None for step in steps)
    return f"{tally} ({span(grokked, 'd')})" if grokked else tally


def reach_table(reach: Figures) -> str:
    fractions = sorted({frac for by_fraction in reach.values() for frac in by_fraction}, key=float)
    rows = [[title, *(reach_cell(steps.get(frac)) for frac in fractions)] for title, steps in reach.items()]
    return table(["Grokking steps", *(f"{float(frac):.0%}" for frac in fractions)], rows)


def size_table(sizes: list[Figures]) -> str:
    rows = []
    for size in sizes:
        seconds = [f"{size['compile_seconds']:.1f} s", f"{size['evaluation_seconds']:.2f} s"]
        memory = f"{size['peak_gib']:.2f} GiB"
        if size["device_peak_gib"]:
            memory += f", and {size['device_peak_gib']:.2f} on the device"
        rows.append([size["seeds"], size["p"], *seconds, f"{size['ms_per_seed_step']:.3g}", memory])
    return table(["Seeds", "p", "Compiling", "Evaluation pass", "ms per seed-step", "Peak memory"], rows)


def length_table(lengths: Figures) -> str:
    rows = []
    for length, each in lengths.items():
        times = [ranged(each["compile_seconds"], ".1f", " s"), ranged(each["ms_per_seed_step"], ".3g")]
        rows.append([length, *times, ranged(each["time_ratio"], ".1f", "×"), f"{each['products_ratio']:.1f}×"])
    return table(["Terms", "Starting", "ms per seed-step", "Growth of the time", "Growth of the products"], rows)


def sweep_table(sweep: Figures) -> str:
    together, apart = sweep["seconds"], sweep["separate_seconds"]
    rows = [
        ["A grok.py each", f"{apart:.0f} s", "1.00×", f"{sweep['separate_peak_gib']:.2f} GiB"],
        ["One sweep.py", f"{together:.0f} s", f"{apart / together:.2f}×", f"{sweep['peak_gib']:.2f} GiB"],
    ]
    return table([f"{sweep['conditions']} conditions of {sweep['steps']} steps", "Time", "Speed", "Peak memory"], rows)


def sections(figures: Figures) -> Iterator[str]:
    if "device" in figures:
        versions = ", ".join(f"{name} {version}" for name, version in figures["versions"].items())
        yield f"{figures['device']}; default dtype {figures['default_dtype']}; {versions}."
    for name, cause in failures(figures).items():
        yield f"Not measured: {name} ({cause})."
    if "step" in figures:
        yield from race_sections(figures["step"], figures["rounds"])
    if cost := figures.get("regularizer"):
        yield f"The penalty and the per-step metrics add {ranged(cost, '+.1%')}: median (95% interval)."
    if "job" in figures:
        yield job_table({"cold": figures["job"], "warm": figures["warm_job"]})
    if "start" in figures:
        yield turns_table("Short job", figures["start"])
    if throughput := figures.get("throughput"):
        rows = [[width, ranged(ms, ".3g")] for width, ms in throughput["ms_per_seed_step"].items()]
        yield table(["Runs in one call", "ms per seed-step"], rows)
        yield "A sweep should use --vmap_width={width}, which is {pairs_per_call:,} pairs a call.".format(**throughput)
    if xla := figures.get("compiler"):
        rows = [
            [name, f"{x['compile_seconds']:.1f} s", ranged(x["ms_per_seed_step"], ".3g")] for name, x in xla.items()
        ]
        yield table(["XLA's options", "Tracing and compiling", "ms per seed-step"], rows)
    if "preset" in figures:
        yield turns_table("The fast preset", {"seconds": figures["preset"]})
    if "waits" in figures:
        yield waits_table(figures["waits"])
    if "reach" in figures:
        yield reach_table(figures["reach"])
    for p, evaluation in figures.get("evaluation", {}).items():
        yield turns_table(f"Two seeds at p = {p}", evaluation)
    for part, as_table in (("sizes", size_table), ("length", length_table), ("sweep", sweep_table)):
        if part in figures:
            yield as_table(figures[part])
    if speed := figures.get("device_per_core"):
        yield f"A CPU device per core trains at {ranged(speed, '.2f', '×')} the speed of threads on one device."


def markdown(figures: Figures) -> str:
    return "\n\n".join(sections(figures))
