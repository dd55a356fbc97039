"""An answer is whole or says that it is not, and an option acts or is refused."""

import numpy as np
import pytest

import mediastorm
from mediastorm import UsageError
from mediastorm.index.storage.memory import Memory
from mediastorm.index.storage.mirror import Mirror
from mediastorm.records.hashing import shard_slots
from mediastorm.records.where import parse_where
from mediastorm.settings import Settings
from support.model import clustered, scan_distances


@pytest.mark.parametrize(
    ("key", "dtype", "metric"), [("cells", "uint8", "l2"), ("cells", "float32", "ip"), ("dvc", "float32", "cosine")]
)
def test_a_radius_gives_every_neighbour_and_marks_what_k_cuts(home, key, dtype, metric):
    random = np.random.default_rng(0)
    vectors, queries = clustered(random, 3000, 8, dtype), clustered(random, 3, 8, dtype)
    collection = home.create("c", 8, dtype=dtype, metric=metric, key=key)
    collection.add(vectors, range(3000))
    collection.delete(range(2900, 3000))
    truths = [scan_distances(metric, query, vectors[:2900]) for query in queries]
    for count in (1, 16, 17, 50, 1000, 1001, 2500):
        radius = np.sort(truths[0])[count - 1 : count + 1].mean() + 1e-9
        found = collection.search(queries, radius=radius)
        within = [set(map(str, np.flatnonzero(truth <= radius))) for truth in truths]
        assert [{hit.id for hit in hits} for hits in found] == within
        assert [set(row) - {None} for row in found.ids] == within
        assert not found.more.any()
        assert all(hits == sorted(hits, key=lambda hit: (hit.distance, hit.id)) for hits in found)
        for k in (count - 1 or 1, count):
            cut = collection.search(queries, k, radius=radius)
            assert [len(hits) for hits in cut] == [min(k, len(ids)) for ids in within]
            assert cut.more.tolist() == [len(ids) > k for ids in within]


def test_a_record_with_many_vectors_is_within_a_radius_once(home):
    collection = home.create("c", 1)
    collection.add([{"id": row, "vectors": [[row], [-row - 0.5]]} for row in range(1300)])
    assert [hit.id for hit in collection.search([0], radius=1200)[0]] == list(map(str, range(1201)))


def test_a_radius_in_an_empty_collection_or_with_no_queries(home):
    collection = home.create("c", 2)
    assert list(collection.search([0, 0], radius=1, where="year = 1")) == [[]]
    assert len(collection.search(np.empty((0, 2)), radius=1).ids) == 0


@pytest.fixture
def tagged(home):
    collection = home.create("c", 1)
    tags = [{"year": 2020 + row, "site": "ab"[row % 2], "camera model": "x"} for row in range(12)]
    collection.add(np.arange(12)[:, None], range(12), tags=tags)
    return collection


def passing(collection, where):
    return [hit.id for hit in collection.search([0], 100, where=where)[0]]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("yaer >= 2020", "no record has such a tag; did you mean year?"),
        ("site = 'a' OR NOT YEAR IN (1, 2)", "did you mean year?"),
        ("camera_model = 'x'", 'did you mean "camera model"?'),
        ("zzz = 1", 'the tags include "camera model", site, year'),
        ("year = '2020'", "compares year with text, but that tag is a number"),
        ("year BETWEEN 2020 AND '2022'", "compares year with text"),
        ("year IS NULL OR year = TRUE", "compares year with a boolean"),
        ("site != 1", "write text in single quotes"),
        ("\"id\" = '3'", "for the record's id, write id"),
        ("id > 3", "ids are text"),
    ],
)
def test_a_test_that_no_record_can_pass_or_fail_is_refused(tagged, where, message):
    with pytest.raises(UsageError) as refused:
        passing(tagged, where)
    assert message in str(refused.value)


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("year = 1999", []),
        ("reviewed IS NULL AND year < 2022", [0, 1]),
        ("reviewed IS NOT NULL", []),
        ("(hidden IS NULL OR hidden = FALSE) AND year = 2023", [3]),
        ("year IN (2021, '2022')", [1]),
        ("id = '3'", [3]),
        ("id IN (3, '4', 'absent') AND site = 'a'", [4]),
        ("id < '2' AND NOT id = 10", [0, 1, 11]),
        ("id IS NULL OR year = 2025", [5]),
    ],
)
def test_filters_on_absent_tags_and_on_ids(tagged, where, rows):
    assert passing(tagged, where) == list(map(str, rows))


def test_only_live_records_count_and_a_tag_named_id_is_written_in_quotes(tagged):
    tagged.add([{"id": "late", "vector": [1], "tags": {"id": "3", "year": "old"}}])
    assert passing(tagged, "\"id\" = '3'") == passing(tagged, "year = 'old'") == ["late"]
    assert passing(tagged, "id = '3'") == ["3"]
    tagged.delete("late")
    for where in ("\"id\" = '3'", "year = 'old'"):
        with pytest.raises(UsageError):
            passing(tagged, where)


def test_shards_judge_a_filter_only_together(tagged):
    tagged.add([{"id": "one", "vector": [1], "rare": True}])
    mirrors = [Mirror(tagged.handle.current().stored, Memory(2**20), shard_slots(shard, 3)) for shard in range(3)]

    def check(where):
        for mirror in mirrors:
            mirror.refresh()
        parse_where(where).check(*(mirror.census(mirror.filter(where)) or {} for mirror in mirrors))

    check("rare = TRUE")
    with pytest.raises(UsageError, match="did you mean rare"):
        check("rore = TRUE")
    with pytest.raises(UsageError, match="is a boolean"):
        check("rare = 1")


def test_an_option_that_would_do_nothing_is_refused(tagged):
    with pytest.raises(UsageError, match="probes does nothing in an exact search"):
        tagged.search([0], exact=True, probes=2)
    with pytest.raises(UsageError, match="id_column names a column in a file"):
        tagged.add([{"id": "a", "key": "b", "vector": [1]}], id_column="key")
    assert tagged.info()["count"] == 12


def test_the_command_gives_all_within_a_radius_and_says_when_k_cuts(cli, tmp_path):
    rows, queries = tmp_path / "rows.csv", tmp_path / "queries.npy"
    rows.write_text("id,vector,year\n" + "".join(f'{row},"[{row},0]",2020\n' for row in range(60)))
    np.save(queries, [[0.0, 0], [-99, 0]])
    cli("add", "c", rows)
    lines = cli("--json", "search", "c", queries, "--radius", 49).lines
    assert [(len(line["hits"]), line["more"]) for line in lines] == [(50, False), (0, False)]
    assert cli("search", "c", queries, "--radius", 49, "-k", 10).out.count("more are within the radius") == 1
    misspelt = cli("search", "c", queries, "--radius", 49, "--where", "yaer = 2020")
    assert (misspelt.status, "did you mean year?" in misspelt.err) == (2, True)


def test_a_search_of_a_file_can_leave_out_the_refresh(home, tagged, tmp_path):
    np.save(tmp_path / "query.npy", [[99.0]])
    tagged.search([0])
    with mediastorm.open(home.settings.home) as other:
        other.collection("c").add([99], "new")
    assert tagged.search(tmp_path / "query.npy", 1, refresh=False).ids[0, 0] == "11"
    assert tagged.search(tmp_path / "query.npy", 1).ids[0, 0] == "new"


@pytest.mark.parametrize(
    "address", ["http://127.0.0.1:8080", "HTTPS://me:secret@localhost/v1", "s3://b", "localhost:80"]
)
def test_a_url_is_no_folder(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MEDIASTORM_HOME", address)
    for given in (address, None, type(tmp_path)(address)):
        with pytest.raises(UsageError, match="must be a folder") as refused:
            Settings.load(given)
        assert "secret" not in str(refused.value)
    assert not list(tmp_path.iterdir())
