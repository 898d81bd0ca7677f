"""Train, save and load, and touch each library that the package imports only when it needs it."""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import canonrep_jax
from canonrep_jax import Config, Snapshot, load, train

Path("split.csv").write_text("a,b\n" + "".join(f"{a},{b}\n" for a in range(1, 13) for b in range(1, 7)))
settings = {"task": "div", "p": 13, "modes": [1, 2], "train_mask": "split.csv", "num_seeds": 2, "out": "run"}
canonrep_jax.use_compilation_cache()
for steps in (10, 20):
    result = train(Config.from_preset("fast", **settings, steps=steps, diagnostics="sharpness"))
assert load("run").summary["steps_done"] == 20

snapshot = result.snapshot(42)
snapshot.save("snapshot.safetensors")
np.testing.assert_array_equal(load("snapshot.safetensors").logits(), snapshot.logits())

shapes = {"W_x": (7, 4), "W_y": (7, 4), "W": (8, 16), "W_U": (16, 7)}
random = np.random.default_rng(0)
save_file({name: random.normal(size=shape).astype("float32") for name, shape in shapes.items()}, "theirs.safetensors")
assert Snapshot.from_transformer_lens("theirs.safetensors", p=7, check_layout=False).logits().shape == (7, 7, 7)
