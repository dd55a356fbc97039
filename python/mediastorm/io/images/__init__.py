"""Photos: finding them, decoding them, and showing them."""

from mediastorm.io.images.contact_sheet import Shown, write_contact_sheet
from mediastorm.io.images.decoder import REDUCTION, Picture, decode
from mediastorm.io.images.folders import PhotoFile, Skipped, photo_id, walk_photos
from mediastorm.io.images.formats import is_image, read_image_file
from mediastorm.io.images.thumbnails import thumbnail

__all__ = [
    "REDUCTION",
    "PhotoFile",
    "Picture",
    "Shown",
    "Skipped",
    "decode",
    "is_image",
    "photo_id",
    "read_image_file",
    "thumbnail",
    "walk_photos",
    "write_contact_sheet",
]
