"""Models as other people write them, with forward passes that share no code with ours."""

import itertools

import numpy as np
import torch
from torch.nn import functional

# Each of TransformerLens's options that is read, for a model of two layers.
OPTIONS = {
    "LNPre": {"normalization_type": "LNPre"},
    "RMSPre": {"normalization_type": "RMSPre"},
    "final_rms": {"normalization_type": "LNPre", "final_rms": True},
    "final_rms with arrays": {"normalization_type": "LN", "final_rms": True},
    "eps": {"normalization_type": "LNPre", "eps": 0.1},
    "gelu": {"act_fn": "gelu"},
    "gelu_fast": {"act_fn": "gelu_fast"},
    "silu": {"act_fn": "silu"},
    "alibi": {"positional_embedding_type": "alibi"},
    "shortformer": {"positional_embedding_type": "shortformer"},
    "parallel": {"parallel_attn_mlp": True},
    "bidirectional": {"attention_dir": "bidirectional"},
    "bidirectional alibi": {"attention_dir": "bidirectional", "positional_embedding_type": "alibi"},
    "local": {"use_local_attn": True, "window_size": 2, "attn_types": ["local", "global"]},
    "unscaled": {"use_attn_scale": False},
    "attn_scale": {"attn_scale": 0.5},
    "by layer": {"scale_attn_by_inverse_layer_idx": True},
}
ACTIVATIONS = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_fast": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
}


def inputs(elements, sequence):
    return torch.tensor(
        [[{"a": a, "b": b}.get(x, x) for x in sequence] for a, b in itertools.product(elements, elements)]
    )


def random_weights(shapes, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return {name: 0.4 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}


def lens_weights(vocabulary=8, outputs=7, positions=3, layers=1, d=12, seed=0):
    shapes = {"embed.W_E": (vocabulary, d), "pos_embed.W_pos": (positions, d), "unembed.W_U": (d, outputs)}
    block = {f"attn.W_{x}": (3, d, 4) for x in "QKV"} | {"attn.W_O": (3, 4, d)}
    block |= {"mlp.W_in": (d, 2 * d), "mlp.b_in": (2 * d,), "mlp.W_out": (2 * d, d)}
    shapes |= {f"blocks.{layer}.{name}": shape for layer in range(layers) for name, shape in block.items()}
    return {name: x * (12 / d) ** 0.5 if "blocks" in name else x for name, x in random_weights(shapes, seed).items()}


def lens_features(w, tokens, **config):
    """What TransformerLens's readout gets at the last position. Its norms are folded, if it has any."""

    def norm(x, kind=config.get("normalization_type")):  # noqa: B008
        by_kind = {"LNPre": functional.layer_norm, "RMSPre": functional.rms_norm}
        return by_kind[kind](x, x.shape[-1:], eps=config.get("eps", 1e-5)) if kind else x

    kind, length = config.get("positional_embedding_type", "standard"), tokens.shape[1]
    positions, ahead = w["pos_embed.W_pos"][:length], torch.arange(length)[None] - torch.arange(length)[:, None]
    x = w["embed.W_E"][tokens] + (kind == "standard") * positions
    for layer in range(sum(name.endswith("W_Q") for name in w)):
        own = {name.split(".")[-1]: array for name, array in w.items() if name.startswith(f"blocks.{layer}.")}
        q, k = ((norm(x) + (kind == "shortformer") * positions)[:, None] @ own[name] for name in ("W_Q", "W_K"))
        scale = config.get("attn_scale", 2 if config.get("use_attn_scale", True) else 1)
        scores = q @ k.mT / scale / (layer + 1) ** config.get("scale_attn_by_inverse_layer_idx", False)
        scores += (kind == "alibi") * 2 ** (-8 * torch.arange(1, 4) / 3)[:, None, None] * ahead.clamp(max=0)
        if config.get("attention_dir", "causal") == "causal":
            is_local = config.get("use_local_attn") and config["attn_types"][layer] == "local"
            scores[..., (ahead > 0) | (-ahead >= (config["window_size"] if is_local else length))] = -torch.inf
        attended = x + (scores.softmax(-1) @ (norm(x)[:, None] @ own["W_V"]) @ own["W_O"]).sum(1)
        hidden = norm(x if config.get("parallel_attn_mlp") else attended) @ own["W_in"] + own["b_in"]
        x = attended + ACTIVATIONS[config.get("act_fn", "relu")](hidden) @ own["W_out"]
    return (norm(x, "RMSPre") if config.get("final_rms") else norm(x))[:, -1]


def lens_logits(w, elements=range(7), sequence=("a", "b", 7), **config):
    logits = lens_features(w, inputs(elements, sequence), **config) @ w["unembed.W_U"]
    return logits.reshape(len(elements), len(elements), -1).numpy()


def memorizer(labels, mask, elements=range(7), sequence=("a", "b", 7), sizes=None, **config):
    """A random transformer whose readout is solved for, so that it answers the masked pairs."""
    w = lens_weights(**{"d": 64} | (sizes or {}))
    features = lens_features(w, inputs(elements, sequence), **config)[mask.reshape(-1)].double()
    targets = 10 * np.eye(w["unembed.W_U"].shape[1])[labels[mask]]
    return w | {"unembed.W_U": (torch.linalg.pinv(features) @ torch.tensor(targets)).float()}


def nanda_weights(d=12, vocabulary=8, seed=0):
    shapes = {"embed.W_E": (d, vocabulary), "pos_embed.W_pos": (3, d), "unembed.W_U": (d, vocabulary)}
    block = {f"attn.W_{x}": (2, d // 2, d) for x in "QKV"} | {"attn.W_O": (d, d)}
    block |= {"mlp.W_in": (d, d), "mlp.b_in": (d,), "mlp.W_out": (d, d), "mlp.b_out": (d,)}
    weights = random_weights(shapes | {f"blocks.0.{name}": shape for name, shape in block.items()}, seed)
    return weights | {"blocks.0.attn.mask": torch.ones(3, 3).tril()}


def nanda_logits(weights, activation=functional.relu):
    """Of addition mod 7. Each matrix is that of a linear layer, and the heads lie side by side."""
    w = {name.split(".")[-1]: x for name, x in weights.items()}
    x = w["W_E"].T[inputs(range(7), ("a", "b", 7))] + w["W_pos"]
    q, k, v = (torch.stack([functional.linear(x, head) for head in w[f"W_{each}"]], dim=1) for each in "QKV")
    heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    x = x + functional.linear(torch.cat(heads.unbind(1), dim=-1), w["W_O"])
    x = x + functional.linear(activation(functional.linear(x, w["W_in"], w["b_in"])), w["W_out"], w["b_out"])
    return (x[:, -1] @ w["W_U"])[:, :7].reshape(7, 7, 7).numpy()


class TwoEmbeddings(torch.nn.Module):
    """Chughtai et al.'s MLP."""

    def __init__(self, n=7, d=6, hidden=10):
        super().__init__()
        for name, x in random_weights({"W_x": (n, d), "W_y": (n, d), "W": (2 * d, hidden), "W_U": (hidden, n)}).items():
            self.register_parameter(name, torch.nn.Parameter(x))
        self.activation, self.itself = torch.nn.ReLU(), [self]

    def forward(self, pairs):
        return self.activation(torch.cat([self.W_x[pairs[:, 0]], self.W_y[pairs[:, 1]]], dim=1) @ self.W) @ self.W_U


def perfect_mlp(table):
    """That MLP with a neuron for each pair, so that it answers as the table does."""
    n = len(table)
    a, b = np.divmod(np.arange(n * n), n)
    first = np.concatenate([np.eye(n)[:, a], np.eye(n)[:, b]]) - 0.5
    return {"W_x": np.eye(n), "W_y": np.eye(n), "W": first, "W_U": 10 * np.eye(n)[table.reshape(-1)]}
