"""What a job costs, and from that how many runs share a compiled call and how many train at once."""

import dataclasses
import math
from typing import NamedTuple

from canonrep_jax.config.cluster import Cluster
from canonrep_jax.config.no_effect import MLPS, RECURRENT_MODELS
from canonrep_jax.config.settings import RunConfig
from canonrep_jax.errors import SettingError
from canonrep_jax.models.architectures import NandaTransformer
from canonrep_jax.tasks.examples import MAX_LENGTH, TABLE_LENGTH
from canonrep_jax.training import hardware
from canonrep_jax.training.diagnostics import KERNEL_EXAMPLES, MOST_EXAMPLES, TOKENS_PER_CHUNK
from canonrep_jax.training.estimators import LANCZOS_STEPS, PROBES
from canonrep_jax.training.evaluate import FEATURE_CACHE_BYTES, chunk_size
from canonrep_jax.training.hardware import GIB
from canonrep_jax.training.stacks import RunStacks

PAIRS_PER_CALL = 16_384  # an accelerator's products are then large enough; more runs would only pad a sweep's tail
RUNS_PER_CORE = 3  # so that few cores wait for the last run of a round
HOST_SHARE = 2 / 3  # of the state's memory: the copies that a checkpoint takes
MEMORY_SHARE = 0.5  # of the device's, for what is chosen automatically: the estimate is rough


def _tokens(config: RunConfig) -> int:
    return NandaTransformer.length if config.architecture == "nanda" else config.form.length


class Recurrence(NamedTuple):
    """The sizes of a built-in recurrent model, roughly."""

    state: int  # the numbers that it looks up and keeps for each term
    update: int  # the multiplications for each term
    answer: int  # and for each answer

    @classmethod
    def of(cls, config: RunConfig) -> "Recurrence":
        d, matrices = config.d_model, config.num_heads * config.head_size**2
        if config.architecture == "orthogonal":
            return cls(matrices, matrices * config.head_size, matrices * config.n)
        if config.architecture == "deltaproduct":
            return cls(2 * matrices + config.d_ff, matrices * config.head_size, d * (3 * config.d_ff + config.n))
        gates = 3 if config.architecture == "gru" else 4
        return cls(gates * d, gates * d * d, d * config.n)


def matrix_flops(config: RunConfig) -> int:
    """Count the FLOPs of the blocks' and the readout's products in one seed-step, forward and backward.

    >>> round(matrix_flops(RunConfig(task="div")) / 1e9, 2)
    3.37
    """
    d = config.d_model
    length = _tokens(config)
    if config.architecture in MLPS:
        return 3 * 2 * config.inputs_per_step * config.n * config.d_ff
    if config.architecture in RECURRENT_MODELS:
        sizes = Recurrence.of(config)
        return 3 * 2 * config.inputs_per_step * (length * sizes.update + config.form.answers * sizes.answer)
    key_and_value = 2 * d * d
    rest = 2 * d * d + 2 * d * config.d_ff
    rest += 0 if config.form.is_table else 2 * length * d  # attention, which is no product in a table's four positions
    answers = config.form.answers
    last_block = length * key_and_value + answers * rest
    other_blocks = (config.num_layers - 1) * length * (key_and_value + rest)
    return 3 * 2 * config.inputs_per_step * (other_blocks + last_block + answers * config.n * d)


def stacks_for(config: RunConfig, peers: int) -> RunStacks:
    """Lay out the `peers` runs that share a compilation. Devices that would hold only padding stay out."""
    width = config.vmap_width or config.num_seeds
    return RunStacks(width, min(hardware.num_devices(), math.ceil(peers / width)), config.deterministic)


def _bytes_of_logits(config: RunConfig) -> int:
    """Estimate one input's logits, with their parts and their gradients."""
    return 4 * 12 * config.n * config.form.answers


def _bytes_per_input(config: RunConfig, length: int) -> int:
    """Estimate a transformer's activations for one input of a step."""
    per_token = 20 * config.d_model + 4 * config.d_ff + (4 * config.num_heads * length if config.words else 0)
    return 4 * length * per_token * config.num_layers + _bytes_of_logits(config)


def _bytes_of_measured(config: RunConfig) -> int:
    longer = sum(min(length, MAX_LENGTH) for length in config.tested_lengths)
    return (2 * (config.form.length + config.form.answers) + longer + 5) * config.num_measured


def _bytes_of_examples(config: RunConfig) -> int:
    """Estimate one run's training examples, on the device and as they are made, and its measured ones."""
    form = config.form
    copies = 1 if form.is_table else 3
    return copies * 2 * (form.length + form.answers) * config.training_room + _bytes_of_measured(config)


def _bytes_of_diagnostics(config: RunConfig, weights: float, per_input: float) -> float:
    """Estimate one run's largest diagnostic, since they are taken one after another."""
    in_a_chunk = min(config.num_train, MOST_EXAMPLES, TOKENS_PER_CHUNK // config.form.length) * per_input
    sharpness = (2 * LANCZOS_STEPS + 8) * weights + 3 * in_a_chunk
    kernel_examples = min(config.num_train, KERNEL_EXAMPLES)
    probes = 8 * PROBES * 4 * kernel_examples * config.n
    needs = {
        "norms": weights,
        "rank": 4 * weights,
        "gradient": 2 * weights + in_a_chunk,
        "sharpness": sharpness,
        "alignment": 4 * weights + 3 * kernel_examples * per_input + probes,
        "dimension": in_a_chunk,
        "llc": sharpness,
    }
    return max((needs[name] for name in config.diagnostics or ()), default=0)


class Needs(NamedTuple):
    """A device's bytes, by what takes them."""

    activations: float
    examples: float  # and their evaluation
    state: float
    diagnostics: float


def memory_needs(config: RunConfig, capacity: int = 0, cores: int = 0, own_model: bool = False) -> Needs:
    """Estimate what a job needs of one device's memory.

    The `cores` are those of another machine, if the job will run there. Of the activations of the user's `own_model`,
    only its logits are known.
    """
    n, d, d_ff, layers = config.n, config.d_model, config.d_ff, config.num_layers
    pack = max(capacity, config.num_seeds)
    stacks = stacks_for(config, pack)
    count = math.ceil(pack / stacks.size)
    sharing_memory = stacks.size if hardware.on_cpu() else stacks.width
    runs = sharing_memory * count
    at_once = sharing_memory * min(count, cores or hardware.concurrent_calls(stacks.devices))
    weights = 4 * (layers * (4 * d * d + 2 * d * d_ff) + 2 * n * d)
    per_pair = _bytes_per_input(config, _tokens(config))
    if config.architecture in MLPS:
        weights = 4 * (3 * n * d_ff + 2 * d * (n + d_ff))
        per_pair = 4 * (6 * d_ff + 12 * n)
        layers = 1
    if config.architecture in RECURRENT_MODELS:
        sizes = Recurrence.of(config)
        weights = 4 * (config.form.vocabulary * sizes.state + sizes.update + sizes.answer)
        per_pair = 4 * 8 * config.form.length * sizes.state + _bytes_of_logits(config)
        layers = 1
    if own_model:
        per_pair = _bytes_of_logits(config)
        layers = 1
    # Weights, two moments and Grokfast's average, and the copies of them that a checkpoint or working ahead takes.
    state = (12 if config.grokfast else 9) * weights * runs
    examples = (4 * n * n + _bytes_of_examples(config)) * runs
    evaluation = at_once * (per_pair / layers * chunk_size(config.form, stacks.width) + FEATURE_CACHE_BYTES)
    activations = at_once * per_pair * config.inputs_per_step
    diagnostics = at_once * _bytes_of_diagnostics(config, weights, per_pair)
    return Needs(activations, examples + evaluation, state, diagnostics)


def _refuse_over(config: RunConfig, needs: Needs, limit: float, whose: str, remedy: str = "") -> None:
    """Refuse a job that needs more than the limit, and blame the setting that drives the largest part."""
    if sum(needs) <= limit:
        return
    if config.words:
        examples = "samples" if config.samples else "frac"
        if _bytes_of_measured(config) > _bytes_of_examples(config) / 2:
            examples = "eval_samples"
    else:
        examples = "p" if config.p else "table" if config.table else "task"
    state = "d_model" if 4 * config.d_model >= config.d_ff else "d_ff"
    state = "head_size" if config.architecture == "orthogonal" else state
    drivers = ("batch_size", examples, state, "diagnostics")
    problem = f"the job needs about {sum(needs) / GIB:,.1f} GiB, over {whose} limit of {limit / GIB:.1f} GiB"
    raise SettingError(drivers[needs.index(max(needs))], f"{problem}; lower it, num_seeds or vmap_width{remedy}")


def check_memory(config: RunConfig, cluster: Cluster | None = None, own_model: bool = False) -> None:
    """Refuse a job that does not fit. The host holds a checkpoint's copies of the state, wherever the run trains.

    A Slurm job has the memory that it asks for. Its GPU is not known here, and is checked when the job starts.
    """
    slurm = cluster if cluster and cluster.executor == "slurm" else None
    needs = memory_needs(config, cores=slurm.job_cpus if slurm else 0, own_model=own_model)
    copies = Needs(activations=0, examples=0, state=needs.state * HOST_SHARE, diagnostics=0)
    if slurm:
        on_host = copies if slurm.job_gpus else needs
        _refuse_over(config, on_host, slurm.job_gb * GIB, "its Slurm job's", ", or raise mem_gb")
    else:
        _refuse_over(config, needs, hardware.memory_limit(), "this device's")
        _refuse_over(config, copies, hardware.host_memory(), "the host's")


def _fits(config: RunConfig, capacity: int = 0) -> bool:
    return sum(memory_needs(config, capacity)) <= MEMORY_SHARE * hardware.memory_limit()


def runs_that_pay(config: RunConfig) -> int:
    """Count the runs that one accelerator should train at once: whole conditions, and at least one."""
    tokens_per_step = config.inputs_per_step * config.form.length
    return config.num_seeds * max(PAIRS_PER_CALL * TABLE_LENGTH // tokens_per_step // config.num_seeds, 1)


def best_width(config: RunConfig, peers: int) -> int:
    """Choose the runs per call.

    An accelerator wants many in each kernel, and a CPU core one that stays in its cache.
    """
    width = 1 if hardware.on_cpu() else min(runs_that_pay(config), math.ceil(peers / hardware.num_devices()))
    while width > 1 and not _fits(dataclasses.replace(config, vmap_width=width)):
        width = math.ceil(width / 2)
    return width


def capacity(config: RunConfig, peers: int) -> int:
    """Count the runs that train at once. That does not grow with the sweep, so neither does the memory."""
    stack = stacks_for(config, peers).size
    runs = max(stack, RUNS_PER_CORE * hardware.cpu_cores()) if hardware.on_cpu() else stack
    while runs > stack and not _fits(config, runs):
        runs = max(runs // 2, stack)
    return min(runs, peers)
