import numpy as np
import pytest
from PIL import Image

from mediastorm.errors import InputError
from mediastorm.features import mpeg7
from mediastorm.features.extractors import choose_extractor
from mediastorm.features.sandbox import ExtractorSandbox
from mediastorm.io.images.decoder import REDUCTION, decode
from support.pictures import encoded, mean_error


@pytest.fixture(scope="module")
def formats(shared):
    return shared / "data/formats"


@pytest.fixture(scope="module")
def outcomes(formats):
    paths = sorted(path for path in formats.rglob("*") if path.is_file())
    with ExtractorSandbox(choose_extractor("mpeg7").description, thumbnails=True) as sandbox:
        return dict(zip((str(path.relative_to(formats)) for path in paths), sandbox.extract(paths), strict=True))


def nearest(outcomes, query, leaving_out=()):
    names = [name for name, found in outcomes.items() if not isinstance(found, InputError) and name not in leaving_out]
    distances = mpeg7.all_distances(query.vectors, np.concatenate([outcomes[name].vectors for name in names]))
    return [names[at] for at in distances[0].argsort()]


def test_every_file_is_read_or_refused_for_a_true_reason(outcomes):
    refused = {name: str(found) for name, found in outcomes.items() if isinstance(found, InputError)}
    assert "not supported (cannot handle 12-bit" in refused.pop("jpeg/testorig12.jpg")
    assert set(refused) == {name for name in outcomes if name.endswith((".txt", ".md"))}
    assert all("not an image" in reason for reason in refused.values())
    assert len(outcomes) > 200


def test_each_encoding_of_a_photo_finds_its_reference(formats, outcomes):
    reference = Image.open(formats / "same-photo/reference.png")
    copies = [name for name in outcomes if name.startswith("same-photo/") and "reference" not in name]
    assert len(copies) == 12
    for name in copies:
        wanted = reference.convert("L").convert("RGB") if "grey" in name else reference
        assert mean_error(decode((formats / name).read_bytes()).rgb, wanted) < 4, name
        if "grey" not in name:
            assert nearest(outcomes, outcomes[name], leaving_out=copies)[0] == "same-photo/reference.png", name


def test_the_eight_orientations_find_each_other(outcomes):
    turned = {f"exif/Landscape_{orientation}.jpg" for orientation in range(1, 9)}
    for name in turned:
        assert set(nearest(outcomes, outcomes[name])[:8]) == turned


def test_a_heic_of_tiles_is_refused_when_cut(formats):
    with pytest.raises(InputError, match="truncated"):
        decode((formats / "heif/arrow.heic").read_bytes()[:-5000])


def test_a_twelve_megapixel_jpeg_finds_its_small_copy(formats, outcomes):
    large = Image.fromarray(decode((formats / "heif/arrow.heic").read_bytes()).rgb)
    assert large.size == (3024, 4032)
    data, extractor = encoded(large, "JPEG", quality=92), choose_extractor("mpeg7")
    assert decode(data, REDUCTION).step == 4
    stored = outcomes | {"small": extractor.extract(encoded(large.resize((300, 400)), "JPEG"))}
    assert nearest(stored, extractor.extract(data), leaving_out=["heif/arrow.heic"])[0] == "small"
