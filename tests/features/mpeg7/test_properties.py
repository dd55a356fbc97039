import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mediastorm.errors import UsageError
from mediastorm.features import mpeg7
from mediastorm.features.extractors import choose_extractor
from support.pictures import coffee, noise


@pytest.fixture(scope="module")
def crops():
    """More descriptors than a scan takes at once."""
    photo = np.asarray(coffee())
    corners = np.random.default_rng(0).integers(0, 150, (600, 2))
    return np.array([mpeg7.describe(photo[top : top + 50, left : left + 90]).combined() for top, left in corners])


def test_a_flat_colour_as_worked_by_hand():
    found = mpeg7.describe(np.full((40, 60, 3), (200, 60, 30), np.uint8))
    assert not found.edge_histogram.any()
    assert found.scalable_color[:8].tolist() == [-202, 56, 12, 54, 8, 14, 22, 29]
    assert found.color_layout[:, 0].tolist() == [18, 7, 63]
    assert (found.color_layout[:, 1:] == 16).all()


def test_stripes_are_vertical_edges_and_turned_are_horizontal():
    stripes = np.zeros((64, 64, 3), np.uint8)
    stripes[:, ::2] = 255
    assert mpeg7.describe(stripes).edge_histogram.tolist() == [7, 0, 0, 0, 0] * 16
    assert mpeg7.describe(stripes.swapaxes(0, 1)).edge_histogram.tolist() == [0, 7, 0, 0, 0] * 16


@given(st.sampled_from([1, 2, 7, 8, 9, 33, 2500]), st.integers(1, 40), st.booleans())
def test_any_shape_of_a_flat_picture_has_the_same_descriptor(long, short, turned):
    shape = (long, short, 3) if turned else (short, long, 3)
    found, usual = (mpeg7.describe(np.full(size, (9, 160, 70), np.uint8)) for size in (shape, (64, 64, 3)))
    assert found.to_json() == usual.to_json()


def test_a_side_below_eight_is_repeated_for_the_layout():
    small = noise(3, 5)
    repeated = small.repeat(8, axis=0).repeat(8, axis=1)
    assert (mpeg7.describe(small).color_layout == mpeg7.describe(repeated).color_layout).all()


def test_the_callers_array_stays_writable():
    picture = noise(20, 20)
    combined = mpeg7.describe(picture).combined()[None].copy()
    mpeg7.all_distances(combined, combined)
    assert picture.flags.writeable
    assert combined.flags.writeable


@pytest.mark.parametrize("picture", [np.zeros((9, 9), np.uint8), np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8)])
def test_what_is_no_picture_is_refused(picture):
    with pytest.raises(UsageError, match="give uint8 of shape"):
        mpeg7.describe(picture)


def test_candidates_and_the_scan_agree_to_the_last_bit(crops):
    scan = mpeg7.all_distances(crops[:20], crops)
    chosen = np.random.default_rng(1).integers(0, len(crops), (20, 37))
    assert (mpeg7.distances(crops[:20].astype(np.float32), crops[chosen]) == np.take_along_axis(scan, chosen, 1)).all()


def test_the_ranking_distance_is_a_metric(crops):
    found = mpeg7.all_distances(crops[:60], crops[:60])
    assert (found == found.T).all()
    assert not found.diagonal().any()
    assert (found[:, None] <= found[:, :, None] + found[None] + 1e-5).all()


def test_no_rows_and_wrong_rows(crops):
    assert mpeg7.all_distances(crops[:2], crops[:0]).shape == (2, 0)
    assert mpeg7.distances(crops[:2], np.empty((2, 0, 176))).shape == (2, 0)
    assert mpeg7.euclidean_form(crops[:0]).shape == (0, 176)
    junk = np.array([[np.nan, np.inf, -9, 60000] * 44], np.float16)
    assert np.isfinite(mpeg7.all_distances(junk, crops)).all()
    assert np.isfinite(mpeg7.euclidean_form(junk)).all()
    with pytest.raises(UsageError, match="176 values"):
        mpeg7.all_distances(crops[:, :80], crops)


def test_fifty_candidates_from_eight_bit_codes_hold_the_nearest_ten(shared):
    extractor = choose_extractor("mpeg7")
    photos = sorted((shared / "data/photos").rglob("*.jpg"))[::3]
    stored = np.concatenate([extractor.extract(photo).vectors for photo in photos])
    form = mpeg7.euclidean_form(stored)
    codes = np.rint((form - form.min(0)) * (255 / np.ptp(form, axis=0).max()))
    queries = np.arange(0, len(stored), 10)
    candidates = np.argsort((codes**2).sum(1) - 2 * codes[queries] @ codes.T, axis=1)[:, 1:51]
    tenth = np.sort(mpeg7.all_distances(stored[queries], stored), axis=1)[:, 10:11]
    found = (mpeg7.distances(stored[queries], stored[candidates]) <= tenth).sum(1)
    assert np.minimum(found, 10).mean() / 10 >= 0.99
