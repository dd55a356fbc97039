"""Photos: finding them, decoding them, turning them into vectors, and showing them."""

from mediastorm.adapters.images.contact_sheet import Shown, write_contact_sheet
from mediastorm.adapters.images.decoder import REDUCTION, Picture, decode
from mediastorm.adapters.images.extractors import Description, Extractor, Features, choose_extractor, rebuild_extractor
from mediastorm.adapters.images.folders import PhotoFile, Skipped, photo_id, walk_photos
from mediastorm.adapters.images.formats import is_image, read_image_file
from mediastorm.adapters.images.guard import Guard
from mediastorm.adapters.images.thumbnails import thumbnail

__all__ = [
    "REDUCTION",
    "Description",
    "Extractor",
    "Features",
    "Guard",
    "PhotoFile",
    "Picture",
    "Shown",
    "Skipped",
    "choose_extractor",
    "decode",
    "is_image",
    "photo_id",
    "read_image_file",
    "rebuild_extractor",
    "thumbnail",
    "walk_photos",
    "write_contact_sheet",
]
