"""Real photos that scikit-image ships, and pictures with nothing in them."""

import itertools

import numpy as np
import skimage.data
from PIL import Image

from mediastorm.extract import extraction
from mediastorm.index import phases
from mediastorm.records.fingerprints import fingerprint
from mediastorm.records.stamps import Stamp
from support.pictures import encoded

NAMES = ("astronaut", "coffee", "chelsea", "rocket", "hubble_deep_field", "immunohistochemistry")


def photo(name):
    image = Image.fromarray(getattr(skimage.data, name)())
    image.thumbnail((360, 360))
    return image


def jpeg(name):
    return encoded(photo(name), "JPEG", quality=90)


def blanks():
    white = np.full((200, 300, 3), 255, np.uint8)
    dotted = white.copy()
    dotted[90:96, 140:146] = 0
    grain = np.random.default_rng(0).normal(12, 3, white.shape).clip(0).astype(np.uint8)
    slope = (white * np.linspace(0.3, 0.7, 300)[:, None]).astype(np.uint8)
    pictures = {
        "white": white,
        "white-too": white,
        "dot": dotted,
        "grain": grain,
        "slope": slope,
        "pixel": white[:1, :1],
    }
    return {name: encoded(picture) for name, picture in pictures.items()}


_offsets = itertools.count()


def put(collection, images, time=0, keypoints=True):
    """Index images under these ids, without the second that a decoding process takes to start."""
    opened = collection.handle.current()
    features = {image: opened.extractor.extract(image, True, keypoints) for image in set(images.values())}
    extracted = [extraction.Extracted(id, None, 0, fingerprint(image), features[image]) for id, image in images.items()]
    records = extraction.records_of(extracted, collection.spec)
    phases.write_block(opened.stored, records, Stamp(0, time, 0, next(_offsets)))


def named(verdict):
    assert verdict.status == "ok", verdict
    return sorted(copy.id for copy in verdict.duplicates)
