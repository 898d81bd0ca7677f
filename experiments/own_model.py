"""From a model of your own to a table and a figure for a paper. They are written to runs/own-model."""

from pathlib import Path

import flax.linen as nn
import jax

from canonrep_jax import cli, grid, plots, results_table, sweep


class TwoLayers(nn.Module):
    num_classes: int

    embedding_name = "embed.embedding"
    readout_name = "readout.kernel"

    @nn.compact
    def __call__(self, tokens: jax.Array, train: bool) -> jax.Array:
        embed = nn.Embed(self.num_classes, 64, embedding_init=nn.initializers.normal(1), name="embed")
        a_and_b = embed(tokens[:, ::2]).reshape(len(tokens), -1)
        hidden = nn.gelu(nn.Dense(256, name="hidden")(a_and_b))
        return nn.Dense(self.num_classes, name="readout")(hidden)


def main(out: Path) -> None:
    shared = {"preset": "fast", "task": "div", "p": 113, "frac": [0.1, 0.2, 0.4], "steps": 1000}
    for num_seeds in (3, 5):  # the second call trains only the two new seeds
        recipe = grid(**shared, num_seeds=num_seeds, label="with the recipe")
        control = grid(**shared, num_seeds=num_seeds, lam=0, label="Muon alone")
        results = sweep(recipe + control, model=TwoLayers, out=out, figures=False)

    table = results_table(results, "latex")
    figure = plots.at_width(plots.grok_steps(results), 3.25)
    cli.write_files(out, {"table.tex": table, "figure.pdf": figure}, ledger="paper")


if __name__ == "__main__":
    flags = {"out": cli.Flag(Path("runs/own-model"), Path, "the sweep's folder")}
    raise SystemExit(cli.run_script(main, flags, __doc__))
