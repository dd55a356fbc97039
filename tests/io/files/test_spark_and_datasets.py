"""What Spark and Hugging Face's datasets write by default. They need another Arrow, so they get an environment."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.server import photo

pytestmark = [pytest.mark.slow, pytest.mark.long]

WRITER = """
import datetime, decimal, os, sys
import datasets
from pyspark.ml.linalg import Vectors
from pyspark.sql import Row, SparkSession

rows = [
    {"id": id, "embedding": [1.0, float(at)], "labels": ["cat"], "year": 2020 + at, "at": datetime.datetime(2024, 1, 2)}
    for at, id in enumerate("ab")
]
vectors = datasets.Dataset.from_list(rows)
datasets.DatasetDict(train=vectors).save_to_disk("vectors/saved")
for kind in ("parquet", "json", "csv"):
    getattr(vectors, f"to_{kind}")(f"vectors/datasets.{kind}")
photos = datasets.Dataset.from_dict({"id": ["a"], "image": [open("a.jpg", "rb").read()], "label": [0]})
photos = photos.cast_column("image", datasets.Image()).cast_column("label", datasets.ClassLabel(names=["cup"]))
photos.save_to_disk("photos/saved")
photos.to_parquet("photos/train.parquet")

os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
more = {"price": decimal.Decimal("1.5"), "exif": Row(iso=100), "scores": {"cat": 0.5}, "day": datetime.date(2024, 1, 2)}
frame = spark.createDataFrame([row | more for row in rows])
frame.write.partitionBy("year").parquet("vectors/spark-parquet")
frame.write.partitionBy("year").json("vectors/spark-json")
dense = [row | {"embedding": Vectors.dense(row["embedding"])} for row in rows]
spark.createDataFrame(dense).write.parquet("vectors/ml")
"""


def test_every_default_output_is_read(home, tmp_path):
    uv, python = Path(sys.executable).with_name("uv"), tmp_path / "env" / "bin" / "python"
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, tmp_path / "env"], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--python", python, "datasets", "pillow", "pyspark"], check=True)
    (tmp_path / "a.jpg").write_bytes(photo("coffee"))
    subprocess.run([python, "-c", WRITER], cwd=tmp_path, check=True)
    written = sorted(tmp_path.glob("vectors/*")), sorted(tmp_path.glob("photos/*"))
    assert list(map(len, written)) == [7, 2]
    for at, path in enumerate(written[0]):
        assert (home.collection(f"v{at}").add(path).refusals, path) == ([], path)
        (hit,) = home.collection(f"v{at}").search([1, 1], where="year = 2021 AND at > '2024-01-01'")[0]
        assert (hit.id, hit.distance, path) == ("b", 0, path)
    for at, path in enumerate(written[1]):
        home.collection(f"p{at}").add(path)
        assert home.collection(f"p{at}").search(photo("coffee"))[0] == [("a", 0, {"label": 0})]
