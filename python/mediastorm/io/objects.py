"""Objects in S3, or in a store that speaks its protocol. Nothing outside the setting `s3_prefixes` is touched."""

import collections
import contextlib
import itertools
import logging
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mediastorm.errors import InputError, ServiceError, UsageError
from mediastorm.records.parsing.events import SCHEME
from mediastorm.settings import Settings

T = TypeVar("T")
R = TypeVar("R")
AnyPath = str | os.PathLike[str]

PATIENCE_SECONDS = 120
_CONNECTIONS = 64
_AHEAD_ITEMS, _AHEAD_BYTES = 256, 256 * 2**20
_ABSENT = ("NoSuchKey", "404", "NotFound")
_DENIED = ("AccessDenied", "403")
_OF_THE_OBJECT = ("InvalidObjectState", "KeyTooLongError", "XMinioInvalidObjectName", "InvalidURI", "InvalidRequest")


class StoredObject(NamedTuple):
    url: str
    size: int
    etag: str
    modified: float = 0


class NoSuchObjectError(InputError):
    pass


def is_url(path: object) -> bool:
    return isinstance(path, str) and path.startswith(SCHEME)


class Objects:
    """Threads may share one. It connects when it is first asked."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._connecting = settings, threading.Lock()
        self._prefixes = tuple(prefix.rstrip("/") + "/" for prefix in settings.s3_prefixes)
        self._client: Any = None

    def allows(self, url: str) -> bool:
        # Some servers and proxies resolve dots, which would lead out of the prefix.
        return f"{url}/".startswith(self._prefixes) and not {".", ".."} & set(url.replace("\\", "/").split("/"))

    def require(self, url: str) -> None:
        """For a URL that the user gave."""
        if not self.allows(url):
            advice = f"add it to s3_prefixes in {self._settings.path}"
            raise UsageError(f"{url} is not under a prefix that the settings allow; {advice}")

    def check(self, url: str) -> None:
        """For a URL in a record."""
        if not self.allows(url) or not _split(url)[1] or url.encode(errors="replace").decode() != url:
            raise InputError("its object is not under a prefix that the setting s3_prefixes allows; add that there")

    def under(self, url: str) -> Iterator[StoredObject]:
        """The object of this name, or else all in the folder of this name, in the order of their keys."""
        self.require(url)
        bucket, key = _split(url)
        first = next(self._listed(bucket, key, 1), None) if key and not key.endswith("/") else None
        if first and first.url == url and first.size:
            return iter([first])
        return (one for one in self._listed(bucket, key and key.rstrip("/") + "/") if not one.url.endswith("/"))

    def read(self, url: str, most: int) -> tuple[bytes, str]:
        """Its bytes and its ETag. Raises InputError for a fault of this object's, and ServiceError for an outage."""

        def get(**place: str) -> tuple[bytes, str]:
            found = self._s3.get_object(**place)
            with found["Body"]:
                if (size := found["ContentLength"]) > most:
                    raise InputError(f"its object has {size:,} bytes, and the limit is {most:,}; save a smaller copy")
                return found["Body"].read(), found["ETag"]

        return self._on_object(url, get)

    def download(self, url: str, path: Path) -> None:
        self._on_object(url, lambda **place: self._s3.download_file(**place, Filename=str(path)))

    @contextlib.contextmanager
    def reading(self, path: AnyPath) -> Iterator[AnyPath]:
        """The path itself, or a temporary copy of the object that it names."""
        with self._on_disk(path) as local:
            if local is not path:
                self.download(str(path), Path(local))
            yield local

    @contextlib.contextmanager
    def writing(self, path: AnyPath) -> Iterator[AnyPath]:
        """The same for a file that is to be written. The object appears whole, or not at all."""

        def put() -> None:
            with open(local, "rb") as file:
                self._s3.upload_fileobj(file, *_split(str(path)))

        with self._on_disk(path) as local:
            yield local
            if local is not path:
                self._patiently(put)

    @contextlib.contextmanager
    def _on_disk(self, path: AnyPath) -> Iterator[AnyPath]:
        if not is_url(path):
            yield path
            return
        self.require(url := str(path))
        if not (name := _split(url)[1].rpartition("/")[2]):
            raise UsageError(f"{url} is a bucket or a folder; add a name for the object")
        with tempfile.TemporaryDirectory(prefix="mediastorm-") as folder:
            yield Path(folder, name[-100:])

    def delete(self, url: str) -> None:
        self._on_object(url, lambda **place: self._s3.delete_object(**place))

    def _listed(self, bucket: str, prefix: str, page: int = 1000) -> Iterator[StoredObject]:
        asked = {"Bucket": bucket, "Prefix": prefix, "MaxKeys": page}
        while True:
            found = self._patiently(lambda: self._s3.list_objects_v2(**asked))
            for one in found.get("Contents", ()):
                yield StoredObject(
                    f"{SCHEME}{bucket}/{one['Key']}", one["Size"], one["ETag"], one["LastModified"].timestamp()
                )
            if not found["IsTruncated"]:
                return
            asked["ContinuationToken"] = found["NextContinuationToken"]

    def _on_object(self, url: str, call: Callable[..., T]) -> T:
        from botocore.exceptions import ClientError

        self.check(url)
        bucket, key = _split(url)

        def attempt() -> T:
            try:
                return call(Bucket=bucket, Key=key)
            except ClientError as error:
                if (code := error.response["Error"]["Code"]) in _ABSENT:
                    raise NoSuchObjectError(f"there is no object {url}; upload it first") from None
                if code in _DENIED:  # if a listing is denied too, the credentials are at fault, and not this object
                    self._s3.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1)
                elif code not in _OF_THE_OBJECT:
                    raise
                raise InputError(f"S3 does not give {url} ({code}); mend that, and send it again") from None

        return self._patiently(attempt)

    def _patiently(self, call: Callable[[], T]) -> T:
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

        deadline, pauses = time.monotonic() + PATIENCE_SECONDS, (min(0.25 * 2**n, 4) for n in itertools.count())
        while True:
            try:
                return call()
            except (Boto3Error, BotoCoreError, ClientError) as error:
                status = error.response["ResponseMetadata"]["HTTPStatusCode"] if isinstance(error, ClientError) else 500
                is_lasting = isinstance(error, NoCredentialsError | ParamValidationError) or (
                    status < 500 and status not in (408, 429)
                )
                advice = f"check the s3_ keys of {self._settings.path}" if is_lasting else "check that it is up"
                failure = f"S3 at {self._settings.s3_endpoint or 'AWS'} failed ({str(error)[:300]}); {advice}"
                if is_lasting or time.monotonic() > deadline:
                    raise ServiceError(failure) from None
            if (pause := next(pauses)) == 2:
                logging.getLogger(__name__).warning("%s. Still trying", failure)
            time.sleep(pause)

    @property
    def _s3(self) -> Any:
        with self._connecting:
            if not self._client:
                import boto3
                from botocore.config import Config

                settings = self._settings
                login = {"aws_access_key_id": settings.s3_key_id, "aws_secret_access_key": settings.s3_secret}
                limits = {"connect_timeout": 5, "read_timeout": 20, "retries": {"total_max_attempts": 2}}
                self._client = boto3.Session(**login if settings.s3_key_id else {}).client(
                    "s3",
                    region_name=settings.s3_region or None,
                    endpoint_url=settings.s3_endpoint or None,
                    config=Config(max_pool_connections=_CONNECTIONS, **limits),
                )
            return self._client


def ahead(fetch: Callable[[T], R], items: Iterable[T], size: Callable[[R], int]) -> Iterator[R]:
    """`map`, with as many fetches under way as hide their latency and fit in memory."""
    pool, waiting, largest = ThreadPoolExecutor(_CONNECTIONS, "fetches"), collections.deque[Future[R]](), 0
    remaining = iter(items)
    try:
        while True:
            room = min(_AHEAD_ITEMS, max(2, _AHEAD_BYTES // largest)) if largest else _CONNECTIONS // 2
            waiting += (pool.submit(fetch, one) for one in itertools.islice(remaining, max(0, room - len(waiting))))
            if not waiting:
                return
            fetched = waiting.popleft().result()
            largest = max(size(fetched), largest * 99 // 100, 1)
            yield fetched
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _split(url: str) -> tuple[str, str]:
    return url.removeprefix(SCHEME).partition("/")[::2]
