"""Needs the `timm` extra, and downloads 45 MB of weights. docs/reference/images.md has a light way to run it."""

import os

import numpy as np
import pytest
import skimage.data

from mediastorm.errors import UsageError
from mediastorm.features.extractors import choose_extractor
from mediastorm.features.sandbox import ExtractorSandbox
from support.pictures import coffee, encoded, noise

if not os.environ.get("MEDIASTORM_REQUIRE_TIMM"):
    pytest.importorskip("timm", reason="the timm extra is not installed")

pytestmark = pytest.mark.slow


def test_a_real_model_is_rebuilt_in_the_sandbox_and_knows_a_mirrored_photo():
    chosen = choose_extractor("resnet18.a1_in1k")
    assert (chosen.description.model, chosen.description.dim) == ("timm/resnet18.a1_in1k", 512)
    cup = np.asarray(coffee())
    files = [encoded(picture) for picture in (cup, cup[:, ::-1], skimage.data.chelsea(), noise(1, 50_000))]
    with ExtractorSandbox(chosen.description) as sandbox:
        cup_vector, mirrored, cat, strip = (found.vectors[0] for found in sandbox.extract(files))
    np.testing.assert_allclose(cup_vector, chosen.extract(files[0]).vectors[0], atol=1e-5)
    assert cup_vector @ mirrored > 0.9 > 0.6 > max(cup_vector @ cat, cup_vector @ strip)


def test_an_unknown_model_is_refused():
    with pytest.raises(UsageError, match="no model 'resnet17'"):
        choose_extractor("timm/resnet17")
