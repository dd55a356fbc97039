"""`RemoteHome`: the collections of one server."""

import contextlib
import os
from typing import Any

from mediastorm.client.collection import RemoteCollection
from mediastorm.client.connection import Connection
from mediastorm.errors import UsageError

_Path = str | os.PathLike[str]


class RemoteHome(contextlib.AbstractContextManager):
    def __init__(self, url: str, token: str | None = None) -> None:
        self._connection = Connection(url, token)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def collection(self, name: str) -> RemoteCollection:
        """It need not exist yet: `add` creates it. An alias is followed at every call."""
        return RemoteCollection(self._connection, name)

    def create(self, name: str, dim: int | None = None, **options: Any) -> RemoteCollection:
        """With the options of a local `create`. Paths are on the server, here and below."""
        (collection := self.collection(name)).create(dim=dim, **options)
        return collection

    def list(self) -> list[str]:
        return [one["name"] for one in self._connection.json("GET", "/v1/collections")["collections"]]

    def drop(self, name: str) -> None:
        self._connection.send("DELETE", self.collection(name).path)

    def restore(self, name: str, path: _Path, *, model: _Path | None = None) -> RemoteCollection:
        self._post(name, "restore", path=os.fspath(path), model=model and os.fspath(model))
        return self.collection(name)

    def reindex(self, name: str, new: str, *, features: str, allow_missing: bool = False) -> dict[str, Any]:
        return self._post(name, "reindex", new=new, features=features, allow_missing=allow_missing)

    def aliases(self) -> dict[str, str]:
        return self._connection.json("GET", "/v1/aliases")["aliases"]

    def alias(self, name: str, collection: str | None) -> str | None:
        before = self.aliases().get(name)
        self._connection.send("POST", "/v1/aliases", {"name": name, "collection": collection})
        return before

    def submit(self, job: str, name: str, parallelism: int | None = None) -> dict[str, Any]:
        return self._post(name, "submit", job=job, parallelism=parallelism)

    def stop(self, job: str, name: str, *, force: bool = False) -> dict[str, Any]:
        return self._post(name, "stop", job=job, force=force)

    def attach(self, name: str) -> dict[str, Any]:
        return self._connection.json("POST", f"{self.collection(name).path}/attach")

    def status(self) -> dict[str, Any]:
        return self._connection.json("GET", "/v1/status")

    def _post(self, name: str, route: str, **body: Any) -> Any:
        return self._connection.json("POST", f"{self.collection(name).path}/{route}", body)

    def _only_local(self, *_: Any, **__: Any) -> None:
        raise UsageError("a server does not do that for its callers; run it where the server's home is")

    down = up = _only_local
