"""A real `mediastorm serve`, and photos to give it."""

import contextlib
import functools

import requests
import skimage.data
from PIL import Image

from mediastorm.bench.serve_client import running_server
from support.homes import fresh_name
from support.pictures import encoded

TOKEN, READ_TOKEN = "the-token-that-may-write", "the-token-that-only-reads"


class Api(requests.Session):
    """Paths that start with no slash are under /v1/collections/."""

    def __init__(self, url, home, pid):
        super().__init__()
        self.url, self.home, self.pid, self.trust_env = url, home, pid, False

    def request(self, method, path, **options):
        return super().request(method, self.url + (path if path[0] == "/" else f"/v1/collections/{path}"), **options)

    def create(self, headers=None, **fields):
        reply = self.post("/v1/collections", json={"name": fresh_name(), **fields}, headers=headers)
        assert reply.status_code == 201, reply.text
        return reply.json()["name"]

    def found(self, name, **query):
        reply = self.post(f"{name}/search", json=query)
        assert reply.status_code == 200, reply.text
        return [hit["id"] for hit in reply.json()["hits"]]

    def upload(self, name, id, image, **parameters):
        return self.post(f"{name}/images", params={"id": id, **parameters}, data=image)


@contextlib.contextmanager
def serving(home, **variables):
    with running_server(home, variables) as server, Api(server.url, home, server.pid) as api:
        yield api


def reason(reply, status):
    assert reply.status_code == status, reply.text
    return reply.json()["reason"]


@functools.cache
def photo(name, width=400, quality=90):
    """One of scikit-image's, as a JPEG. A smaller or rougher one is a copy."""
    picture = Image.fromarray(getattr(skimage.data, name)()).convert("RGB")
    return encoded(picture.resize((width, width * picture.height // picture.width)), "JPEG", quality=quality)
