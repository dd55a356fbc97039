"""Objects and gestures are found where they are, and nowhere else."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from mediastorm.errors import UsageError
from mediastorm.recognize import api as recognize
from mediastorm.recognize.bench.scenes import MOVEMENTS
from mediastorm.recognize.pipeline.local import LocalPipeline
from mediastorm.recognize.stages.gallery import GalleryShard
from support.video import backdrop, moving, photo, scene, write_video
from support.waiting import until


def finder(home, gallery, shards=1, tiles=(2, 2)):
    template = recognize.choose(home.settings, gallery, tiles=tiles).template
    return LocalPipeline(
        template, home.settings, {"whole" if tiles == (1, 1) else "match_gallery": shards}, strict=True
    )


def look(pipeline, rgb):
    result = pipeline.process(rgb, "s", 0, 0)
    assert result.packet.status == "processed"
    return [(Path(event["object"]).stem, np.array(event["outline"]) - 0.5) for event in result.events]


@pytest.mark.parametrize(("shards", "tiles"), [(3, (1, 1)), (2, (2, 2)), (7, (3, 2))])
def test_objects_are_outlined_whatever_the_tiles_and_shards(galleries, shards, tiles):
    with finder(galleries, "few", shards, tiles) as pipeline:
        for seed, (name, cover) in enumerate([("coffee", None), ("camera", None), ("astronaut", "rocket")]):
            rgb, outline, side = scene(name, seed, cover)
            ((found, corners),) = look(pipeline, rgb)
            assert found == name
            assert np.linalg.norm(corners - outline, axis=1).max() < 0.05 * side
        for empty in (scene("chelsea")[0], 0 * backdrop(), backdrop(), backdrop((1, 1))):
            assert look(pipeline, empty) == []


def test_several_objects_and_two_copies_of_one_share_a_frame(galleries):
    rgb = np.hstack([scene(name, seed)[0] for seed, name in enumerate(["coffee", "astronaut", "coffee"])])
    with finder(galleries, "few") as pipeline:
        found = sorted((corners[:, 0].mean() // 400, name) for name, corners in look(pipeline, rgb))
    assert found == [(0, "coffee"), (1, "astronaut"), (2, "coffee")]


def test_shards_divide_the_gallery_and_know_each_photos_size(galleries):
    found = []
    for shard in (GalleryShard(galleries.settings, "more", index, 3) for index in range(3)):
        describe = shard.current[1]
        with pytest.raises(IndexError):  # noqa: PT012
            for owner in range(5):
                found.append(describe(owner))
        shard.close()
    assert sorted(Path(one["name"]).stem for one in found) == ["astronaut", "camera", "chelsea", "coffee"]
    for one in found:
        assert one["size"] == pytest.approx(photo(Path(one["name"]).stem).shape[1::-1], rel=0.015)


def test_a_running_pipeline_follows_its_gallery(galleries):
    cat, rgb = galleries.settings.home.parent / "photos" / "chelsea.png", scene("chelsea")[0]
    changing = galleries.create("changing", features="sift", thumbnails=False)
    with finder(galleries, "changing", shards=2) as pipeline:
        assert look(pipeline, rgb) == []
        changing.add(cat)
        assert until(lambda: look(pipeline, rgb))[0][0] == "chelsea"
        changing.delete([str(cat)])
        until(lambda: not look(pipeline, rgb))


def test_a_gallery_must_hold_sift_points(home):
    home.create("plain", 128)
    with pytest.raises(UsageError, match="--features sift"):
        finder(home, "plain")


RIGHT_THEN_DOWN = (0.6, 60, 0), (0.6, 0, 60)
REST = (1, 0, 0)


def test_a_gesture_is_found_once_in_each_of_two_streams_at_another_place_pace_and_rate(home, tmp_path):
    recognize.cut_gesture(write_video(tmp_path / "a.avi", moving(*RIGHT_THEN_DOWN)), tmp_path / "hook.gesture")
    backwards = (0.6, 0, -60), (0.6, -60, 0)
    first = moving(REST, *RIGHT_THEN_DOWN, REST, *backwards, REST, patch="astronaut", start=(150, 80))
    second = moving((2, 0, 0), (0.8, 60, 0), (0.8, 0, 60), fps=25, patch="chelsea", start=(20, 20))
    videos = write_video(tmp_path / "first.avi", first), write_video(tmp_path / "second.avi", second, 25)
    setup = recognize.choose(home.settings, gestures=[tmp_path / "hook.gesture"])
    setup.document["stages"]["match_gestures"]["parallelism"] = 3
    events = list(recognize.VideoRun(home.settings, setup, videos, strict=True))
    assert [(event["stream"], event["gesture"]) for event in events] == [("first.avi", "hook"), ("second.avi", "hook")]
    for event, end, corner in zip(events, (2.1, 3.56), [(245, 115), (115, 55)], strict=True):
        assert event["end"] == pytest.approx(end, abs=0.25)
        assert cv2.pointPolygonTest(np.array(event["outline"], "f4"), corner, False) > 0


@pytest.mark.slow
@pytest.mark.long
def test_one_persons_exit_finds_the_next_persons(home, tmp_path, shared):
    name, (first, second, *_) = MOVEMENTS["walk-out"]
    video = shared / "data" / "video" / name
    recognize.cut_gesture(video, tmp_path / "exit.gesture", first[0] / 10, first[1] / 10)
    events = iter(
        recognize.VideoRun(
            home.settings, recognize.choose(home.settings, gestures=[tmp_path / "exit.gesture"]), [video]
        )
    )
    for start, end in (first, second):
        event = next(events)
        assert start <= 10 * (event["start"] + event["end"]) / 2 <= end
    events.close()
