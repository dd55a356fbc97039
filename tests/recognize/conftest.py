import pytest

import mediastorm
from support.video import save_photos


@pytest.fixture(scope="session")
def galleries(tmp_path_factory):
    """An embedded home with the galleries `few` and `more`, which also has the cat."""
    folder = tmp_path_factory.mktemp("galleries")
    photos = save_photos(folder / "photos", "astronaut", "coffee", "camera", "chelsea")
    with mediastorm.open(folder / "home") as home:
        home.create("more", features="sift").add(photos)
        home.collection("more").backup(folder / "more.backup")
        home.restore("few", folder / "more.backup").delete([str(photos[-1])])
        yield home
