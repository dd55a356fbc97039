"""`RemoteHome`: the collections of one server."""

import contextlib
from typing import Any

from mediastorm.client.collection import RemoteCollection
from mediastorm.client.connection import Connection
from mediastorm.errors import UsageError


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
        """With the options of a local `create`, but for `sample`. `features` is mpeg7 or sift."""
        (collection := self.collection(name)).create(dim=dim, **options)
        return collection

    def list(self) -> list[str]:
        return [one["name"] for one in self._connection.json("GET", "/v1/collections")["collections"]]

    def drop(self, name: str) -> None:
        self._connection.send("DELETE", self.collection(name).path)

    def attach(self, name: str) -> dict[str, Any]:
        return self._connection.json("POST", f"{self.collection(name).path}/attach")

    def status(self) -> dict[str, Any]:
        return self._connection.json("GET", "/v1/status")

    def _only_local(self, *_: Any, **__: Any) -> None:
        raise UsageError("a server does not do that for its callers; run it where the server's home is")

    alias = aliases = down = reindex = restore = stop = submit = up = _only_local
