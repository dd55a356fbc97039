"""Pictures and image files made on the spot."""

import io

import numpy as np
import pillow_heif
import skimage.data
from PIL import Image


def coffee(size=(300, 200)):
    return Image.fromarray(skimage.data.coffee()).resize(size)


def noise(rows, cols, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (rows, cols, 3), np.uint8)


def encoded(picture, kind="PNG", **options):
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    file = io.BytesIO()
    if kind == "HEIC":
        pillow_heif.from_pillow(image).save(file, **options)
    else:
        image.save(file, kind, **options)
    return file.getvalue()


def mean_error(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()
