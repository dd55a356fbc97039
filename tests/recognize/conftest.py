import pytest

import mediastorm
from support.video import make_galleries


@pytest.fixture(scope="session")
def galleries(tmp_path_factory):
    """An embedded home with the galleries `few` and `more`, which also has the cat."""
    folder = tmp_path_factory.mktemp("galleries")
    make_galleries(folder)
    with mediastorm.open(folder / "home") as home:
        yield home
