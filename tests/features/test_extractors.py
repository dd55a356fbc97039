import dataclasses
import hashlib
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
import skimage.data
from PIL import Image

from mediastorm.errors import InputError, UsageError
from mediastorm.features.extractors import Description, choose_extractor, rebuild_extractor
from support.pictures import coffee, encoded

MEAN_COLOUR = "(float[N,3,H,W] x) => (float[N,3,1,1] y) { y = GlobalAveragePool(x) }"
ORANGE = encoded(Image.new("RGB", (50, 30), (255, 102, 0)))


def model(tmp_path, graph, **metadata):
    metadata = {key: value for key, value in ({"mean": "0.4", "std": "1"} | metadata).items() if value}
    parsed = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> model {graph}')
    onnx.helper.set_model_props(parsed, metadata)
    onnx.save(parsed, tmp_path / "model.onnx")
    return str(tmp_path / "model.onnx")


def unit(values):
    return np.array([values]) / np.linalg.norm(values)


@pytest.mark.parametrize("name", ["mpeg7", "sift", "onnx"])
def test_an_extractor_does_as_it_describes_and_is_rebuilt_from_json(tmp_path, name):
    chosen = choose_extractor(model(tmp_path, MEAN_COLOUR) if name == "onnx" else name)
    described = Description.from_json(json.loads(json.dumps(chosen.description.to_json())))
    found = chosen.extract(encoded(coffee()), with_thumbnail=True)
    assert (found.vectors.dtype, found.vectors.shape[1]) == (described.dtype, described.dim)
    assert (len(found.vectors) > 1) == described.many == (found.points is not None)
    assert found.thumbnail.startswith(b"\xff\xd8")
    assert np.array_equal(rebuild_extractor(described).extract(encoded(coffee())).vectors, found.vectors)


def test_sift_points_of_a_crop_lie_where_it_was_cut_from_a_reduced_photo():
    sift, large = choose_extractor("sift"), Image.fromarray(skimage.data.astronaut()).resize((1200, 1200))
    source, crop = sift.extract(encoded(large, "BMP")), sift.extract(encoded(large.crop((300, 100, 800, 600)), "BMP"))
    gaps = np.linalg.norm(crop.vectors[:50, None].astype(float) - source.vectors, axis=2)
    shifts = source.points[gaps.argmin(1), :2] - crop.points[:50, :2]
    assert np.abs(np.median(shifts, axis=0) - (300, 100)).max() < 2
    assert len(source.vectors) == 1000


@pytest.mark.parametrize("size", [(1, 1), (64, 64), (3000, 1)])
def test_a_flat_picture_has_no_sift_points(size):
    found = choose_extractor("sift").extract(encoded(Image.new("RGB", size)))
    assert (found.vectors.shape, found.points.shape) == ((0, 128), (0, 4))


@pytest.mark.parametrize(
    ("graph", "metadata", "wanted"),
    [
        (MEAN_COLOUR.replace("N,3,H,W", "batch_size,num_channels,height,width"), {}, [0.6, 0, -0.4]),
        ("(float[n,h,w,channels] x) => (float[n,h,w,channels] y) { y = Identity(x) }", {}, [0.6, 0, -0.4]),
        (MEAN_COLOUR, {"mean": "[0.5, 0.5, 0.5]", "std": "0.5"}, [1, -0.2, -1]),
        ("(uint8[1,8,6,3] x) => (float[1,8,6,3] y) { y = Cast<to=1>(x) }", {"mean": None, "std": None}, [255, 102, 0]),
    ],
)
def test_an_onnx_model_is_fed_as_it_asks(tmp_path, graph, metadata, wanted):
    found = choose_extractor(model(tmp_path, graph, **metadata)).extract(ORANGE)
    np.testing.assert_allclose(found.vectors, unit(wanted), atol=1e-3)


@pytest.mark.parametrize("unknown", [{"mean": None}, {"std": None}, {"mean": None, "std": None}])
def test_no_scaling_of_pixels_is_assumed(tmp_path, unknown):
    with pytest.raises(UsageError, match=r"put its preprocessor_config\.json beside it"):
        choose_extractor(model(tmp_path, MEAN_COLOUR, **unknown))


def test_a_wide_photo_is_cropped_but_a_collection_of_format_1_keeps_its_vectors(tmp_path):
    banner = Image.new("RGB", (300, 50), "blue")
    banner.paste((255, 102, 0), (100, 0, 200, 50))
    found = choose_extractor(model(tmp_path, MEAN_COLOUR, mean="0")).extract(encoded(banner))
    np.testing.assert_allclose(found.vectors, unit([1, 0.4, 0]), atol=1e-3)

    path = Path(model(tmp_path, MEAN_COLOUR, mean=None, std=None))
    recorded = {"name": "onnx", "dim": 3, "dtype": "float32", "metric": "cosine", "model": str(path)}
    earlier = rebuild_extractor(Description(**recorded, checksum=hashlib.sha256(path.read_bytes()).hexdigest()))
    squashed = (np.array([1, 0.4, 2]) / 3 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    np.testing.assert_allclose(earlier.extract(encoded(banner)).vectors, unit(squashed), atol=1e-2)


def test_a_vector_without_a_direction_refuses_its_image(tmp_path):
    extractor = choose_extractor(model(tmp_path, MEAN_COLOUR, mean="0"))
    with pytest.raises(InputError, match="zero"):
        extractor.extract(encoded(Image.new("RGB", (9, 9))))


def test_a_restore_asks_for_the_model_and_takes_only_that_one(tmp_path, home):
    home.create("c", features=model(tmp_path, MEAN_COLOUR)).backup(backup := tmp_path / "c.backup")
    moved = (tmp_path / "model.onnx").rename(tmp_path / "moved.onnx")
    with pytest.raises(UsageError, match="give its path with --model"):
        home.restore("d", backup)
    with pytest.raises(UsageError, match="has changed"):
        home.restore("d", backup, model=model(tmp_path, MEAN_COLOUR, mean="0.1"))
    assert home.restore("d", backup, model=moved).search(encoded(coffee()))[0] == []


def test_a_changed_or_missing_model_is_noticed(tmp_path):
    described = choose_extractor(model(tmp_path, MEAN_COLOUR)).description
    model(tmp_path, MEAN_COLOUR, mean="0")
    with pytest.raises(UsageError, match="has changed"):
        rebuild_extractor(described)
    (tmp_path / "model.onnx").write_text("version https://git-lfs")
    with pytest.raises(UsageError, match="not an ONNX model"):
        rebuild_extractor(described)
    (tmp_path / "model.onnx").unlink()
    with pytest.raises(UsageError, match="cannot be read"):
        rebuild_extractor(described)


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        ("(int64[N,T] tokens) => (int64[N,T] y) { y = Identity(tokens) }", "takes tokens"),
        ("(float[1,3,64,64] x) => (float[1,12288] y) { y = Flatten(x) }", "gives 12288 values"),
    ],
)
def test_an_unfit_model_is_refused(tmp_path, graph, reason):
    with pytest.raises(UsageError, match=reason):
        choose_extractor(model(tmp_path, graph))


@pytest.mark.parametrize(
    ("name", "module"), [("a.onnx", "onnxruntime"), ("timm/x", "timm"), ("facebook/dinov2-small", "huggingface_hub")]
)
def test_a_missing_extra_is_named(monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=f"needs {module} .*pip install '"):
        choose_extractor(name)


def test_unknown_features_list_the_choices():
    with pytest.raises(UsageError, match="give mpeg7, sift"):
        choose_extractor("sfit")


@pytest.mark.parametrize("change", [{"version": 2}, {"reduction": "other"}, {"name": "orb"}, {"new_field": 1}])
def test_a_later_releases_extractor_is_refused(change):
    recorded = dataclasses.asdict(choose_extractor("mpeg7").description) | change
    with pytest.raises(UsageError, match="upgrade mediastorm"):
        rebuild_extractor(Description.from_json(recorded))
