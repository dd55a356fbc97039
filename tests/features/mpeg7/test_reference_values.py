"""Against the output of LIRE and of the MPEG-7 reference software."""

import hashlib
import json

import numpy as np
import pytest
from PIL import Image

from mediastorm.features import mpeg7
from mediastorm.features.mpeg7.descriptors import DC_CODES, ac_code
from mediastorm.features.mpeg7.pixels import convert


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "mpeg7/expected.json").read_text())


@pytest.fixture(scope="module")
def described(shared, expected):
    files = [shared / "mpeg7" / image["file"] for image in expected["images"]]
    return [mpeg7.describe(np.asarray(Image.open(file).convert("RGB"))) for file in files]


@pytest.mark.parametrize("name", ["edge_histogram", "scalable_color", "color_layout"])
def test_descriptors_are_equal_integer_for_integer(expected, described, name):
    assert len(described) == 12
    assert [found.to_json()[name] for found in described] == [image[name] for image in expected["images"]]


def test_every_colour_converts_as_in_the_reference(expected):
    colours = np.arange(2**24, dtype=">u4").view(np.uint8).reshape(-1, 4)[:, 1:].reshape(2**16, 768)
    colours.flags.writeable = False
    planes = np.empty((4, 2**16, 256), np.uint8)
    for at, row in enumerate(colours):
        convert(row, planes[0, at], planes[1, at], planes[2, at], planes[3, at])
    found = dict(zip(("y", "cb", "cr", "hsv_bin"), (hashlib.sha256(p).hexdigest() for p in planes), strict=True))
    assert found == expected["exhaustive"]["all_colours_sha256"]


def test_layout_quantisers(expected):
    tables = expected["exhaustive"]
    assert DC_CODES.tolist() == [tables["y_dc_code"], tables["c_dc_code"], tables["c_dc_code"]]
    assert [ac_code(value) for value in range(-300, 301)] == tables["ac_code"]


def test_standard_distances(expected, described):
    edges = np.array([found.edge_histogram for found in described])
    colours = np.array([found.scalable_color for found in described])
    layouts = np.array([found.color_layout for found in described])
    measured = {"edge_histogram_standard": mpeg7.edge_histogram_distance(edges[:, None], edges)}
    for name in expected["distances"]:
        lengths = [int(word) for word in name.split("_") if word.isdigit()]
        if name.startswith("scalable_color"):
            prefixes = colours[:, : lengths[0]]
            measured[name] = mpeg7.scalable_color_distance(prefixes[:, None], prefixes)
        elif name.startswith("color_layout"):
            parts = [layouts[:, channel, : lengths[channel > 0]] for channel in range(3)]
            measured[name] = mpeg7.color_layout_distance([part[:, None] for part in parts], parts)
    assert len(measured) >= 5
    for name, matrix in measured.items():
        np.testing.assert_allclose(matrix, expected["distances"][name], rtol=0, atol=1e-9, err_msg=name)


def test_ranking_distance(expected, described):
    edge, colour, layout = (
        np.array(expected["distances"][name])
        for name in ("edge_histogram_standard", "scalable_color_32", "color_layout_28_18")
    )
    combined = np.array([found.combined() for found in described])
    np.testing.assert_allclose(mpeg7.all_distances(combined, combined), edge / 15 + colour / 530 + layout / 85, 1e-6)
