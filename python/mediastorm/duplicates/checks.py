"""The `checks` topic: images that get a verdict without being added, and the requests of the blocklist's watch."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import orjson

from mediastorm.duplicates.blocklist_watch import BLOCKED, UNBLOCKED
from mediastorm.duplicates.stored_photos import Photo
from mediastorm.errors import InputError
from mediastorm.extract import extraction
from mediastorm.features.sandbox import open_sandbox
from mediastorm.index.storage import rows
from mediastorm.index.workers import Target
from mediastorm.io.kafka.client import topic_name
from mediastorm.io.kafka.poison import blaming_the_message
from mediastorm.io.objects import Objects
from mediastorm.records.messages import Messages
from mediastorm.records.parsing.fields import check_id
from mediastorm.records.parsing.images import ImageMessage, parse_image_message
from mediastorm.records.spec import Spec
from mediastorm.runtime.flink.batching import BatchFunction

_LONGEST_REQUEST = 16 * 1024


class Check(BatchFunction):
    """Turns each message into a task for VERDICT."""

    def __init__(self, target: Target) -> None:
        self._target = target

    def open(self, context: Any) -> None:
        self._spec = replace(self._target.spec, versioned=False, keypoints=True)
        self._sandbox, self._objects = (
            self.opened.enter_context(open_sandbox(self._spec)),
            Objects(self._target.settings),
        )

    def process(self, batch: Messages) -> Iterator[bytes]:
        images: list[ImageMessage] = []
        for row, message in enumerate(batch):
            try:
                with blaming_the_message:
                    if request := _request(message.payload):
                        yield rows.frame(request, [])
                    elif image := parse_image_message(message.payload, message.key):
                        if image.delete or image.update is not None:
                            raise InputError("it has no image; send deletes and updates to the `images` topic")
                        images.append(image)
            except InputError as error:
                place = batch.place(topic_name(self._target.name, "checks"), row)
                yield rows.frame({"check": None, "refusal": f"{place}: {error}"}, [])
        fetched, folders = extraction.with_objects(self._objects, images), self._target.settings.image_folders
        for image, one in zip(images, extraction.extract_all(self._sandbox, self._spec, fetched, folders), strict=True):
            if isinstance(one, InputError):
                yield rows.frame({"check": image.id, "refusal": str(one).encode(errors="replace").decode()}, [])
            elif (found := one.features) and found.reference:
                where = orjson.loads(image.tags or "{}").get("where")
                header = {"check": image.id, "where": where, "fingerprint": one.fingerprint}
                yield rows.frame(header, [found.vectors.astype(np.float32), found.thumbnail, found.reference.picture])


def photo_to_check(header: dict[str, Any], parts: list[memoryview], spec: Spec) -> Photo:
    vectors = np.frombuffer(bytes(parts[0]), np.float32).reshape(-1, spec.dim)
    return Photo(header["check"], vectors, bytes(parts[1]), bytes(parts[2]), header["fingerprint"])


def _request(payload: bytes | None) -> dict[str, str] | None:
    if payload and len(payload) <= _LONGEST_REQUEST:
        with contextlib.suppress(orjson.JSONDecodeError):
            if isinstance(fields := orjson.loads(payload), dict) and [*fields] in ([BLOCKED], [UNBLOCKED]):
                return {field: check_id(id).decode() for field, id in fields.items()}
    return None
