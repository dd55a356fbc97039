"""What requests and replies hold. The OpenAPI document is made from these."""

import codecs
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Path, Request
from pydantic import BaseModel, ConfigDict, Field

from mediastorm.duplicates.algorithm.verdict import Copy
from mediastorm.limits import MAX_DIMENSIONS, MAX_ID_BYTES, MAX_K, MAX_RADIUS_HITS
from mediastorm.records.answers import Refusal
from mediastorm.server.strict_route import StrictRoute

_NAME = "^[a-z0-9_-]{1,64}$"

Name = Annotated[str, Path(description="A collection or an alias.", json_schema_extra={"pattern": _NAME})]
JobName = Annotated[str, Path(json_schema_extra={"pattern": _NAME})]
Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_BYTES)]
Tags = dict[str, str | int | float | bool | list[Any] | dict[str, Any]]
Where = Annotated[str | None, Field(description="A filter on tags and `id`, such as `site = 'a' AND year >= 2020`.")]
Version = Annotated[int | None, Field(description="Only for a versioned collection. An update or a filter needs none.")]
ServerPath = Annotated[
    str, Field(pattern=r"^(s3://|/)[^\x00]+$", description="Under the server's `s3_prefixes` or its `server_folders`.")
]
Features = Annotated[
    str, Field(description="mpeg7, sift, a name among the server's `server_models`, or a path in its `server_folders`.")
]
Next = Annotated[str | None, Field(description="Give this as `after` for the next page. Null on the last.")]


class _Asked(BaseModel):
    # A misspelt option must not pass: without its filter, a search would return what the caller meant to hide.
    model_config = ConfigDict(extra="forbid")

    @classmethod
    def of_body(cls, request: Request) -> Self:
        return cls.model_validate_json(request.state.body.removeprefix(codecs.BOM_UTF8), strict=True)


class NewCollection(_Asked):
    """Give `dim` for vectors, or `features` for photos."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "photos", "features": "mpeg7"}]})

    name: str = Field(json_schema_extra={"pattern": _NAME})
    dim: int | None = Field(None, ge=1, le=MAX_DIMENSIONS)
    dtype: Literal["uint8", "float16", "float32"] | None = None
    metric: Literal["l2", "cosine", "ip", "hamming"] | None = None
    features: Features | None = None
    sample: ServerPath | None = None
    thumbnails: bool = True
    keypoints: bool = True
    key: Literal["cells", "dvc"] = "cells"
    versioned: bool = False
    ttl: float | None = Field(None, gt=0, description="Records expire after this many seconds.")


class SearchParameters(_Asked):
    k: int | None = Field(
        None,
        ge=1,
        le=MAX_RADIUS_HITS,
        description=f"10 unless told, and at most {MAX_K}. With a radius, all within it.",
    )
    exact: bool = False
    radius: float | None = Field(None, description="Only records this near.")
    where: Where = None
    probes: int | None = Field(None, ge=1, description="IVF lists to read. More find more.")
    window: int | None = Field(None, ge=1, description="For the key dvc: entries to read on each side.")


class SearchRequest(SearchParameters):
    """Give one of `vector`, `id` and `text`."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"vector": [0.5, 1, 2], "k": 5}]})

    vector: list[float] | None = None
    id: Id | None = Field(None, description="Search with this record's vectors. It is among its own hits.")
    text: str | None = Field(None, description="Words, for a collection whose model has a text side.")


class WriteParameters(_Asked):
    wait: bool = Field(True, description="Answer once the write is searchable. The embedded store always does.")


class UploadParameters(WriteParameters):
    id: Id
    tags: str | None = Field(None, description='A JSON object, such as `{"site": "a"}`.')
    version: Version = None


class Deletion(_Asked):
    """Give either `ids` or `where`."""

    ids: list[Id] | None = Field(None, min_length=1)
    where: Where = None
    version: Version = None


class TagUpdate(Deletion):
    """Give either `ids` or `where`."""

    tags: dict[str, Any] = Field(min_length=1, description="Null removes a tag. Those that are not named stay.")


class NamedFile(_Asked):
    path: ServerPath


class Restoring(NamedFile):
    model: ServerPath | None = Field(None, description="Where its model's file or folder lies now.")


class Reindexing(_Asked):
    new: str = Field(json_schema_extra={"pattern": _NAME})
    features: Features
    allow_missing: bool = False


class Alias(_Asked):
    name: str = Field(json_schema_extra={"pattern": _NAME})
    collection: str | None = Field(description="Null removes the alias.", json_schema_extra={"pattern": _NAME})


class AliasesReply(BaseModel):
    aliases: dict[str, str]


class Submitting(_Asked):
    job: str
    parallelism: int | None = None


class Stopping(_Asked):
    job: str
    force: bool = False


class PivotRule(_Asked):
    alpha: float | None = None
    max_pivots: int | None = None
    max_distance: float | None = None


class Measuring(_Asked):
    path: ServerPath | None = Field(None, description="Vectors like your real queries. Else stored ones.")
    k: int = 10
    queries: int = Field(200, le=10_000)
    where: Where = None
    probes: int | None = None
    window: int | None = None


class Held(_Asked):
    key: str


class ObjectsToAdd(_Asked):
    """An object, or a prefix of many. With an `id`, it is one photo."""

    url: str = Field(pattern="^s3://", description="It must lie under one of the server's `s3_prefixes`.")
    id: Id | None = None
    tags: dict[str, Any] | None = None
    version: Version = None


class Attached(BaseModel):
    name: str
    topics: list[str]
    notes: list[str] = Field(description="What the newest message of each topic shows to be amiss in its mapping.")


class ById(_Asked):
    id: Id


class Pictured(ById):
    large: bool = Field(False, description="The larger, grey picture by which its copies are found, if it has one.")


class Among(_Asked):
    where: Where = None


class Counting(Among):
    by: str | None = Field(None, description="Count for each value of this tag too.")
    limit: int = Field(100, ge=1, le=100_000, description="Of those values, the commonest so many.")


class ByIdAmong(ById, Among):
    pass


class Paging(_Asked):
    limit: int = Field(100, ge=1, le=1000)
    after: str | None = Field(None, description="The `next` of the page before.")


class Browsing(Paging, Among):
    pass


class Blocklist(Among):
    """Another collection, the records that pass a filter, or those of another collection that do."""

    collection: str | None = Field(None, json_schema_extra={"pattern": _NAME})


class Pair(_Asked):
    ids: list[Id] = Field(min_length=2, max_length=2, description="In the collection, or in its blocklist.")
    undo: bool = False


class Error(BaseModel):
    reason: str


class CollectionReply(BaseModel):
    name: str
    dim: int
    dtype: str
    metric: str
    key: str
    versioned: bool
    ttl: float | None
    features: dict[str, Any] | None
    thumbnails: bool
    keypoints: bool


class Collections(BaseModel):
    collections: list[CollectionReply]
    home: str = Field(description="What `--home` takes on the server's machine.")


class CollectionInfo(CollectionReply):
    count: int = Field(description="Live ids.")
    stored_bytes: int = Field(description="The sum of the next four.")
    live_bytes: int
    dead_bytes: int
    index_bytes: int
    thumbnail_bytes: int
    with_keypoints: int = Field(description="Live photos that have keypoints.")
    blocklist: Blocklist | None


class Listed(BaseModel):
    id: str
    tags: Tags


class RecordReply(Listed):
    vector: list[float] | None = None
    vectors: list[list[float]] | None = None
    points: list[list[float]] | None = None
    version: int | None = None


class RecordsReply(BaseModel):
    records: list[Listed]
    next: Next


class ValueCount(BaseModel):
    value: str | int | float | bool
    count: int


class Counts(BaseModel):
    count: int
    values: list[ValueCount] | None = Field(None, description="With `by`, the commonest first.")
    more: bool = Field(False, description="Whether `limit` cut off some values.")


class HitItem(Listed):
    distance: float


class Hits(BaseModel):
    hits: list[HitItem]
    more: bool = Field(
        False, description=f"With a radius: whether k, or the limit of {MAX_RADIUS_HITS:,}, cut off hits within it."
    )


class TimedRefusal(BaseModel):
    source: str
    reason: str
    id: str | None
    time: float | None = Field(description="Seconds since 1970. Null if an earlier release refused it.")


class Refusals(BaseModel):
    refusals: list[TimedRefusal]
    next: Next
    total: int


class TagName(BaseModel):
    name: str
    kinds: list[str]


class TagNames(BaseModel):
    tags: list[TagName]


class Sample(BaseModel):
    """A figure is null where it is not known."""

    time: float
    arrival_rate: float | None = Field(description="Records a second.")
    indexed_rate: float | None = Field(description="Records a second.")
    lag_records: int | None
    freshness: float | None = Field(description="Seconds.")


class HistoryReply(BaseModel):
    seconds: float = Field(description="How long samples are kept.")
    samples: list[Sample]


class Written(BaseModel):
    """read = indexed + refused + pending."""

    read: int
    indexed: int
    refused: int
    pending: int = Field(description="Safe in Kafka, and not waited for.")
    refusals: list[Refusal] = Field(description="The first 20.")
    matched: int | None = Field(None, description="Of a write by filter: the records that passed it just before.")
    skipped: int | None = Field(None, description="Objects that hold no records, and photos that have not changed.")


class NothingWritten(Written, Error):
    pass


class VerdictReply(BaseModel):
    """As on the `duplicates` topic. Only `ok` with no duplicates means that there is no copy."""

    id: str | None
    status: Literal["ok", "blank", "error"]
    duplicates: list[Copy] = Field(description="`missing` says that a file is gone from the server's machine.")
    more: bool
    blocked: list[Copy] | None = Field(None, description="Its copies on the blocklist, if the collection has one.")
    reason: str | None = Field(None, description="Of an error.")


class OriginalReply(BaseModel):
    pixels: list[int] | None = Field(description="Its width and height.")
    bytes: int
    time: float = Field(description="When its file was last changed, or else when it was added.")
    file: str | None = Field(description="Its path or URL. An upload has none.")


class Groups(BaseModel):
    groups: list[list[str]] = Field(description="The largest first.")
    ranked: list[list[str]] = Field(description="The same, each with the photo to keep first.")
    originals: dict[str, OriginalReply]
    blank_ids: list[str]
    error_ids: list[str]
    photos: int
    blank: int = Field(description="Photos that were left out as blank.")
    error: int = Field(description="Photos that could not be checked.")


class Unfinished(BaseModel):
    done: float = Field(description="The share of the photos that are checked.")


class Health(BaseModel):
    status: Literal["ok"]


class Status(BaseModel):
    """docs/guides/operations.md describes the fields of services, jobs and collections."""

    time: float
    store: Literal["embedded", "hbase"]
    services: dict[str, dict[str, Any]]
    jobs: list[dict[str, Any]]
    collections: list[dict[str, Any]]
    problems: list[str]


class JobReport(BaseModel):
    status: dict[str, Any] | None = Field(description="As `filter status` or `shed status` prints it.")
    refusals: list[Refusal] = Field(description="The latest 20, newest first.")


def router(prefix: str, route_class: type[StrictRoute] = StrictRoute, **options: Any) -> APIRouter:
    return APIRouter(
        prefix=prefix,
        route_class=route_class,
        responses=_ERRORS,
        generate_unique_id_function=lambda route: route.name,
        **options,
    )


def json_body(model: type[BaseModel]) -> dict[str, Any]:
    """Routes parse their own bodies, whatever the Content-Type, and so must describe them."""
    return body({"application/json": model.model_json_schema()})


def body(schemas: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {kind: {"schema": one} for kind, one in schemas.items()}}}


_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {
        "model": Error,
        "description": "400 wrong request, 401 no token, 403 not allowed, 404 not there, 409 name taken, "
        "413 body too large, 429 overloaded: try again.",
    },
    "5XX": {"model": Error, "description": "503: a service is down. A write may still have happened."},
}
NAME_IN_PATH = {
    "parameters": [{"name": "name", "in": "path", "required": True, "schema": {"type": "string", "pattern": _NAME}}]
}
BYTES = {"type": "string", "format": "binary"}
IMAGE_BODY = body({"application/octet-stream": BYTES})
