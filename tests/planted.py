"""Models whose circuit is known, since it is written down here."""

import numpy as np

from canonrep_jax import Config, Snapshot
from canonrep_jax.canonical.seed_task import SeedTask
from canonrep_jax.models.architectures import build
from canonrep_jax.training import job

P = 23


def gromov(frequencies, scale=1.0, step=0):
    """Gromov's closed form: a neuron is (cos(ωa + φ) + cos(ωb + ψ))², and is read out by cos(ωc + φ + ψ).

    The phases of each frequency lie on a grid, so that all terms but cos ω(a + b − c) cancel exactly.
    """
    k, first, second = (x.reshape(-1) for x in np.meshgrid(frequencies, range(5), range(5), indexing="ij"))
    angle, phi, psi = 2 * np.pi * np.outer(np.arange(P), k) / P, 2 * np.pi * first / 5, 2 * np.pi * second / 5
    weights = {"left": np.cos(angle + phi), "right": np.cos(angle + psi), "readout": scale * np.cos(angle + phi + psi)}
    config = job.on_this_device(Config.from_preset("gromov", p=P, d_ff=len(k), num_seeds=1).resolved)
    weights = {name: x.astype(np.float32) for name, x in weights.items()}
    return Snapshot(seed=42, step=step, weights=weights, _of=SeedTask(config, 42), _model=build(config)), k


def state_dict(vocabulary, positions, layers=1, norm="", mlp=True, outputs=None, seed=0):
    """Random weights, under TransformerLens's names. `norm` has the letters of each norm's arrays."""
    d, heads, d_head, hidden, outputs = 8, 2, 3, 12, outputs or vocabulary
    shapes = {"embed.W_E": (vocabulary, d), "pos_embed.W_pos": (positions, d)}
    shapes |= {"unembed.W_U": (d, outputs), "unembed.b_U": (outputs,)} | {f"ln_final.{x}": (d,) for x in norm}
    block = {f"attn.W_{x}": (heads, d, d_head) for x in "QKV"} | {f"attn.b_{x}": (heads, d_head) for x in "QKV"}
    block |= {"attn.W_O": (heads, d_head, d), "attn.b_O": (d,)} | {f"ln1.{x}": (d,) for x in norm}
    if mlp:
        block |= {"mlp.W_in": (d, hidden), "mlp.b_in": (hidden,), "mlp.W_out": (hidden, d), "mlp.b_out": (d,)}
        block |= {f"ln2.{x}": (d,) for x in norm}
    shapes |= {f"blocks.{layer}.{name}": shape for layer in range(layers) for name, shape in block.items()}
    rng = np.random.default_rng(seed)
    return {name: rng.normal(0, 0.4, shape).astype(np.float32) for name, shape in shapes.items()}
