"""What a command's figures say."""

import re

from matplotlib.text import Text
from PIL import Image

SPLIT_WORDS = re.compile(r"held.out|val_|train_(acc|loss|mse)|generaliz", re.I)


def words_of_figures(monkeypatch):
    """A list that fills with the texts of each figure that is saved. None is rendered."""
    words = []

    def save(figure, target, **_):
        words.extend(text.get_text() for text in figure.findobj(Text))
        Image.new("RGB", (1, 1)).save(target, "png")

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", save)
    return words
