"""Records as plain dicts, to generate them and to compare them."""

import json

import numpy as np
from hypothesis import strategies as st

_VALUES = st.one_of(
    st.text(max_size=8),
    st.booleans(),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(allow_nan=False, allow_infinity=False),
    st.sampled_from(["007", "true", "=1+1", "1.0", "NA"]),
)
TAGS = st.dictionaries(st.text(min_size=1, max_size=4) | st.just("id"), _VALUES, min_size=1, max_size=3)
_IDS = st.text(min_size=1, max_size=8) | st.sampled_from(
    ["007", "'007", "=A1", "''", " a ", "a\r\nb", "id", "NA", 'a"']
)


def _numbers(count):
    return st.lists(st.integers(0, 255), min_size=count, max_size=count)


@st.composite
def _records(draw, deletes):
    record = {"id": draw(_IDS), "version": draw(st.integers(-(2**63), 2**63 - 1))}
    if deletes and draw(st.integers(0, 4)) == 0:
        return record | {"delete": True}
    vectors = draw(st.lists(_numbers(2), max_size=3))
    if vectors and draw(st.booleans()):
        record |= {"vectors": vectors, "points": [draw(_numbers(4)) for _ in vectors]}
    else:
        record |= {"vector": vectors[0]} if len(vectors) == 1 else {"vectors": vectors}
    return record | ({"tags": draw(TAGS)} if draw(st.booleans()) else {})


def record_lists(deletes=False):
    """Versioned records of two dimensions that fit every type, as `as_dicts` gives them."""
    return st.lists(_records(deletes), min_size=1, max_size=5)


def as_dicts(records, spec):
    dicts, end = [], 0
    for row in records.table.to_pylist():
        start, end = end, end + row["count"]
        record = {"id": row["id"]} | ({"version": row["version"]} if spec.versioned else {})
        vectors = records.vectors[start:end].tolist()
        if row["deleted"] and not vectors:
            record["delete"] = True
        elif vectors and records.points is not None and not np.isnan(records.points[start:end]).all():
            record |= {"vectors": vectors, "points": records.points[start:end].tolist()}
        else:
            record |= {"vector": vectors[0]} if len(vectors) == 1 else {"vectors": vectors}
        dicts.append(record | ({"tags": json.loads(row["tags"])} if row["tags"] else {}))
    assert end == len(records.vectors)
    return dicts
