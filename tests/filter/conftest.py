import csv

import numpy as np
import pytest
from PIL import Image

from mediastorm.api.filter import Run
from mediastorm.filter import api as filter
from mediastorm.filter.model_file import chain_path, read_chain
from mediastorm.settings import Settings

STAGES = """
[stages.fruit]
column = "top"
keep = "fruit"

[stages.not-apple]
column = "group"
drop = ["apple"]
"""


class Shop:
    """Vectors whose first value tells fruit from the rest, and whose second tells apples, both with errors."""

    def __init__(self, folder):
        self.folder, self.settings = folder, Settings.load(folder / "home")
        self.labels, _ = self.table("labels.csv", 900, seed=0)

    def table(self, name, count, seed):
        random = np.random.default_rng(seed)
        groups = random.choice(["apple", "pear", "leek"], count, p=[0.15, 0.35, 0.5])
        vectors = random.normal(size=(count, 3)) + 2 * np.c_[groups != "leek", groups == "apple", np.zeros(count)]
        with (self.folder / name).open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["id", "top", "group", "v0", "v1", "v2"])
            for row, (group, vector) in enumerate(zip(groups, vectors.round(4), strict=True)):
                writer.writerow([f"r{row}", "vegetable" if group == "leek" else "fruit", group, *vector])
        return self.folder / name, {f"r{row}" for row in np.flatnonzero(groups == "pear")}

    def photos(self):
        """Fruit is red and the rest green. Apples are dark."""
        random, lines = np.random.default_rng(0), ["file,top,group"]
        (self.folder / "photos").mkdir()
        for row, group in enumerate(["apple", "pear", "leek"] * 20):
            colour = {"apple": (110, 20, 20), "pear": (230, 110, 110), "leek": (110, 230, 110)}[group]
            pixels = (np.array(colour) + random.integers(-15, 15, 3) + random.integers(-5, 5, (32, 32, 3))).astype("u1")
            Image.fromarray(pixels).save(self.folder / f"photos/{group}{row}.png")
            lines.append(f"photos/{group}{row}.png,{'vegetable' if group == 'leek' else 'fruit'},{group}")
        return self.write("photos.csv", "\n".join(lines))

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def train(self, top="", last="", stages=STAGES, labels=None, features="vector"):
        """`top` goes above the headings, and `last` into the last stage."""
        toml = self.write("stages.toml", f'features = "{features}"\n{top}\n{stages}\n{last}')
        self.result = filter.train(self.settings, "shop", labels or self.labels, toml)
        return read_chain(chain_path(self.settings, "shop"))

    def run(self, path, **options):
        run = Run(self.settings, "shop", path, **options)
        return list(run), run


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)
