import io

import numpy as np
import pytest
import skimage.data
import tifffile
from PIL import Image

from mediastorm import InputError
from mediastorm.io.images.decoder import decode


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_needs_all_its_pixels_but_no_end_marker(progressive):
    Image.fromarray(skimage.data.chelsea()).save(saved := io.BytesIO(), "JPEG", progressive=progressive)
    whole = saved.getvalue()
    for trailer in (b"", bytes(8) + b"Vendor_Trailer1600000000000" + bytes(24) + b"SEFT"):
        assert np.array_equal(decode(whole[:-2] + trailer).rgb, decode(whole).rgb)
    for end in (len(whole) // 2, len(whole) - 40, whole.rindex(b"\xff\xc4")):
        with pytest.raises(InputError, match="truncated"):
            decode(whole[:end])


def test_a_dng_is_named_as_a_raw_file():
    tags = [(50706, "B", 4, (1, 4, 0, 0), True)]
    tifffile.imwrite(saved := io.BytesIO(), np.zeros((24, 32), "u2"), photometric=32803, extratags=tags)
    with pytest.raises(InputError, match="camera's raw file"):
        decode(saved.getvalue())
