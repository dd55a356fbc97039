import io
import os
import struct
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps

from mediastorm.errors import InputError, UsageError
from mediastorm.io.images.decoder import REDUCTION, decode
from mediastorm.io.images.formats import read_image_file
from mediastorm.io.images.thumbnails import thumbnail
from support.pictures import coffee, encoded, mean_error, noise

KINDS = ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "HEIC"]
PHOTO = coffee((96, 64))


@pytest.fixture(scope="module")
def files():
    return {kind: encoded(PHOTO, kind) for kind in KINDS}


@pytest.mark.parametrize("kind", KINDS)
def test_each_format_is_read_whole_and_refused_when_cut(files, kind):
    assert mean_error(decode(files[kind]).rgb, PHOTO) < 8
    for share in (0.3, 0.6, 0.9):
        with pytest.raises(InputError, match="truncated"):
            decode(files[kind][: int(len(files[kind]) * share)])


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(KINDS), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=3))
def test_damaged_bytes_give_a_picture_or_a_refusal(files, kind, changes):
    data = bytearray(files[kind])
    for at, value in changes:
        data[at] = value
    try:
        rgb = decode(bytes(data), REDUCTION).rgb
    except InputError:
        return
    assert (rgb.dtype, rgb.shape[2]) == (np.uint8, 3)


def test_a_cut_jpeg_is_refused_though_its_end_marker_was_put_back(files):
    with pytest.raises(InputError, match="truncated"):
        decode(files["JPEG"][:-600] + b"\xff\xd9")


def test_harmless_quirks_of_a_jpeg_change_nothing(files):
    clean = files["JPEG"]
    padded = clean.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1)
    broken_exif = clean[:2] + b"\xff\xe1\0\x0eExif\0\0broken" + clean[2:]
    for quirky in (padded, broken_exif, clean + b"a motion photo's video"):
        assert (decode(quirky).rgb == decode(clean).rgb).all()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(kind, orientation):
    tagged = PHOTO.copy()
    tagged.getexif()[0x0112] = orientation
    data = encoded(PHOTO, kind, exif=tagged.getexif().tobytes())
    assert mean_error(decode(data).rgb, ImageOps.exif_transpose(tagged)) < 8


@pytest.mark.parametrize(
    ("dtype", "top"), [("<u2", 65535), (">u2", 65535), ("<u2", 4095), ("<f4", 1), ("<f4", 9e6), ("<i4", 2**30)]
)
def test_deep_samples_are_scaled(dtype, top):
    ramp = np.tile(np.arange(256), (4, 1))
    file = io.BytesIO()
    tifffile.imwrite(file, (ramp / 255 * top).astype(dtype), byteorder=dtype[0], photometric="minisblack")
    assert np.abs(decode(file.getvalue()).rgb[..., 0] - ramp).max() <= 1


@pytest.mark.parametrize("inks", [["black"], ["white"], ["red"], ["black", "white"]])
@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF", "GIF"])
def test_a_drawing_on_nothing_survives(inks, kind):
    drawing = Image.new("RGBA", (80, 40), (*Image.new("RGB", (1, 1), inks[0]).getpixel((0, 0)), 0))
    for at, ink in enumerate(inks):
        ImageDraw.Draw(drawing).rectangle((10 + 40 * at, 10, 30 + 40 * at, 30), ink)
    rgb = decode(encoded(drawing, kind, lossless=True)).rgb.astype(int)
    for at in range(len(inks)):
        assert np.abs(rgb[20, 20 + 40 * at] - rgb[0, 0]).max() > 100


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF", "MPO"])
def test_the_first_frame_is_taken(kind):
    data = encoded(PHOTO, kind, save_all=True, append_images=[ImageOps.invert(PHOTO)])
    assert mean_error(decode(data).rgb, PHOTO) < 8


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (b"BMW service history, 2019 to 2024", "not an image"),
        (b'<?xml version="1.0"?>\n<svg/>', "an SVG drawing"),
        (b"\0\0\0\x18ftypmp42\0\0\0\0", "a video"),
        (b"%PDF-1.7", "a PDF"),
    ],
)
def test_other_files_are_refused_as_what_they_are(data, reason):
    with pytest.raises(InputError, match=reason):
        decode(data)


def with_size(files, kind, cols, rows):
    data = bytearray(files[kind])
    if kind == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, rows, cols)
    elif kind == "PNG":
        struct.pack_into(">II", data, 16, cols, rows)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    elif kind in ("AVIF", "HEIC"):
        struct.pack_into(">II", data, data.index(b"ispe") + 8, cols, rows)
    else:
        layout, at = {"GIF": ("<HH", 6), "BMP": ("<ii", 18)}[kind]
        struct.pack_into(layout, data, at, cols, rows)
    return bytes(data)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "GIF", "BMP", "AVIF", "HEIC"])
@pytest.mark.parametrize("size", [(20_000, 10_001), (60_000, 60_000)])
def test_too_many_pixels_are_refused_from_the_header(files, kind, size):
    with pytest.raises(InputError, match="limit is 200 megapixels"):
        decode(with_size(files, kind, *size), REDUCTION)


@pytest.mark.filterwarnings("error")
def test_a_picture_at_the_limit_is_read():
    picture = decode(encoded(Image.new("1", (20_000, 10_000), 1), "TIFF", compression="group4"), REDUCTION)
    assert (picture.step, picture.rgb.shape, picture.rgb.min()) == (16, (625, 1250, 3), 255)


@pytest.mark.parametrize(("kind", "mode"), [("JPEG", "RGB"), ("JPEG", "CMYK"), ("BMP", "RGB")])
def test_every_path_reduces_alike(kind, mode):
    large = coffee((2601, 1703))
    data = encoded(large.convert(mode), kind, quality=90)
    reduced = decode(data, REDUCTION)
    assert reduced.step == 4
    assert mean_error(reduced.rgb, large.reduce(4)) < 2
    assert decode(data).rgb.shape == (1703, 2601, 3)


def test_an_unknown_rule_is_not_the_images_fault(files):
    with pytest.raises(UsageError, match="no reduction rule"):
        decode(files["PNG"], "halve-to-9mp-v7")


def test_files_that_cannot_be_images_are_refused_unread(tmp_path, files):
    os.mkfifo(tmp_path / "pipe.jpg")
    (tmp_path / "huge.png").write_bytes(files["PNG"])
    os.truncate(tmp_path / "huge.png", 2**30 + 1)
    for name, reason in [("pipe.jpg", "pipe"), ("huge.png", "limit"), ("gone.jpg", "No such file"), (".", "directory")]:
        with pytest.raises(InputError, match=reason):
            read_image_file(tmp_path / name)


@pytest.mark.parametrize(
    ("shape", "size"), [((600, 900), (128, 85)), ((1, 1), (1, 1)), ((5000, 3), (1, 128)), ((40, 30), (30, 40))]
)
def test_thumbnails_keep_the_shape_and_never_enlarge(shape, size):
    small = Image.open(io.BytesIO(thumbnail(noise(*shape))))
    assert (small.format, small.size) == ("JPEG", size)


def test_a_thumbnail_looks_like_its_photo():
    small = thumbnail(np.asarray(coffee((900, 600))))
    assert len(small) < 6000
    assert mean_error(decode(small).rgb, coffee((128, 85))) < 8


@pytest.mark.parametrize(
    ("depth", "colour_type", "key", "row"),
    [
        (2, 0, "0001", "40"),
        (4, 0, "0005", "50"),
        (16, 0, "5512", "5512 0000"),
        (16, 2, "5512" * 3, "5512" * 3 + "00" * 6),
    ],
)
def test_a_transparent_colour_is_honoured_at_every_depth(depth, colour_type, key, row):
    chunks = [
        b"IHDR" + struct.pack(">IIBB3x", 2, 1, depth, colour_type),
        b"tRNS" + bytes.fromhex(key),
        b"IDAT" + zlib.compress(bytes.fromhex("00" + row)),
        b"IEND",
    ]
    body = b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    assert decode(b"\x89PNG\r\n\x1a\n" + body).rgb.tolist() == [[[255] * 3, [0] * 3]]
