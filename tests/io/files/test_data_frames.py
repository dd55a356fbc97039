"""Tables as pandas, Polars and DuckDB themselves hand them over and write them."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

COLUMNS = {
    "id": ["a", "b", "c"],
    "embedding": [[0.0, 1], [1, 1], [2, 1]],
    "site": ["pier 1/b", "pier 1/b", None],
    "year": [2020, 2021, 2021],
    "code": ["007", "8", "8"],
}
TAGS = [
    {"site": "pier 1/b", "year": 2020, "code": "007"},
    {"site": "pier 1/b", "year": 2021, "code": "8"},
    {"year": 2021, "code": "8"},
]
BY = ["year", "site", "code"]


def polars_frame():
    return pl.DataFrame(COLUMNS).with_columns(pl.col("site").cast(pl.Categorical))


def duck_copy(path, kind):
    with duckdb.connect() as database:
        database.register("frame", pd.DataFrame(COLUMNS))
        database.execute(f"COPY frame TO '{path}' (FORMAT {kind}, PARTITION_BY ({', '.join(BY)}))")


def assert_whole(collection, data):
    assert collection.add(data).indexed == 3
    records = collection.get(COLUMNS["id"])
    assert [record.tags for record in records] == TAGS
    assert [record.vector.tolist() for record in records] == COLUMNS["embedding"]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.arrow", lambda path: polars_frame().write_ipc(path)),
        ("a.arrow", lambda path: polars_frame().write_ipc(path, compression="zstd")),
        ("a.arrows", lambda path: polars_frame().write_ipc_stream(path)),
        ("a.parquet", lambda path: polars_frame().write_parquet(path)),
        ("set", lambda path: polars_frame().write_parquet(path, partition_by=BY)),
        ("set", lambda path: pd.DataFrame(COLUMNS).to_parquet(path, partition_cols=BY)),
        ("set", lambda path: duck_copy(path, "parquet")),
        ("set", lambda path: duck_copy(path, "csv")),
    ],
)
def test_files_and_partitioned_folders_keep_every_column(home, tmp_path, name, write):
    write(tmp_path / name)
    assert_whole(home.collection("c"), tmp_path / name)


def test_one_file_of_a_partitioned_folder_gets_the_same_tags(home, tmp_path):
    duck_copy(tmp_path / "set", "parquet")
    (collection := home.collection("c")).add([*tmp_path.glob("set/year=2021/site=p*/*/*.parquet")])
    assert collection.get("b")[0].tags == TAGS[1]


@pytest.mark.parametrize(
    "frame",
    [
        polars_frame,
        lambda: pd.DataFrame(COLUMNS),
        lambda: pd.DataFrame(COLUMNS).set_index("id"),
        lambda: pd.DataFrame(COLUMNS).set_index("id").rename_axis(None),
        lambda: duckdb.from_df(pd.DataFrame(COLUMNS)),
    ],
)
def test_data_frames_are_taken_directly(home, frame):
    assert_whole(home.collection("c"), frame())


def test_a_bad_cell_of_a_data_frame_costs_one_record(home):
    report = home.create("c", 2).add(pd.DataFrame({"id": ["a", 7, "c"], "vector": [np.ones(2), [1, 2], "none"]}))
    assert (report.indexed, [refusal.id for refusal in report.refusals]) == (2, ["c"])
