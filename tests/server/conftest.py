import json

import pytest

from support.server import READ_TOKEN, TOKEN, photo, serving


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    """A server on the embedded store, with no token."""
    with serving(tmp_path_factory.mktemp("served")) as client:
        yield client


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    """One with tokens. Tests leave it with no collections."""
    with serving(
        tmp_path_factory.mktemp("guarded"), MEDIASTORM_TOKEN=TOKEN, MEDIASTORM_READ_TOKEN=READ_TOKEN
    ) as client:
        yield client


@pytest.fixture(scope="session")
def album(api):
    """The name of a collection of photos in which only the cat has a copy. Tests leave it unchanged."""
    name = api.create(features="mpeg7")
    photos = {f"{one}.jpg": photo(one) for one in ("astronaut", "chelsea", "coffee", "rocket")}
    for id, image in (photos | {"web/small cat.jpg": photo("chelsea", 200, 50)}).items():
        tags = json.dumps({"site": "web" if "/" in id else "studio"})
        assert api.upload(name, id, image, tags=tags).json()["indexed"] == 1
    return name
