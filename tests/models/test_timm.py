import numpy as np
import pytest
import skimage.data

from mediastorm.errors import UsageError
from mediastorm.features.extractors import choose_extractor
from mediastorm.features.sandbox import ExtractorSandbox
from support.pictures import coffee, encoded, noise

pytestmark = pytest.mark.models


def test_a_real_model_is_rebuilt_in_the_sandbox_and_knows_a_mirrored_photo():
    chosen = choose_extractor("resnet18.a1_in1k")
    assert (chosen.description.model, chosen.description.dim) == ("timm/resnet18.a1_in1k", 512)
    assert len(chosen.description.revision) == 40
    cup = np.asarray(coffee())
    files = [encoded(picture) for picture in (cup, cup[:, ::-1], skimage.data.chelsea(), noise(1, 50_000))]
    with ExtractorSandbox(chosen.description) as sandbox:
        cup_vector, mirrored, cat, strip = (found.vectors[0] for found in sandbox.extract(files))
    np.testing.assert_allclose(cup_vector, chosen.extract(files[0]).vectors[0], atol=1e-5)
    assert cup_vector @ mirrored > 0.9 > 0.6 > max(cup_vector @ cat, cup_vector @ strip)


def test_its_vectors_are_the_librarys_own():
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    theirs = model(timm.data.create_transform(**timm.data.resolve_model_data_config(model))(coffee())[None]).detach()
    ours = choose_extractor("timm/resnet18.a1_in1k").extract(encoded(coffee())).vectors
    np.testing.assert_allclose(ours, theirs / theirs.norm(), atol=1e-5)


def test_an_unknown_model_is_refused():
    with pytest.raises(UsageError, match="no model 'resnet17'"):
        choose_extractor("timm/resnet17")
