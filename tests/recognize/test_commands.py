"""`recognize` and `video`, without a cluster."""

import collections
import dataclasses
import http.server
import threading
from pathlib import Path

import numpy as np
import pytest

from mediastorm.io.video import Video
from mediastorm.settings import Settings
from mediastorm.shed.algorithm.model import Camera
from mediastorm.shed.model_file import model_path, write_model
from support.homes import run
from support.pictures import encoded
from support.shedding import coin, model_of, vote
from support.video import backdrop, moving, scene, write_video


@pytest.fixture
def counting(tmp_path):
    """The arguments for a template that gives an event a frame, saved as Notepad would."""
    (tmp_path / "own.py").write_text("def count(rgb, frame):\n    return {'width': frame.width}\n")
    (tmp_path / "own.toml").write_text('[stages.count]\r\nrun = "own.py:count"\r\n', "utf-8-sig")
    return "--template", tmp_path / "own.toml", "--json"


def test_recognize_prints_events_in_order_and_draws_them(galleries, cli, tmp_path):
    frames = [scene("coffee")[0], backdrop(), scene("camera")[0]]
    video, options = write_video(tmp_path / "a: é.mp4", frames), ("--gallery", "few", "--home", galleries.settings.home)
    ran = cli("recognize", video, "--output", tmp_path / "out.mp4", "--json", *options)
    *events, summary = ran.lines
    assert [(event["frame"], Path(event["object"]).stem) for event in events] == [(0, "coffee"), (2, "camera")]
    assert (ran.status, summary["read"], summary["processed"], summary["events"]) == (0, 3, 3, 2)
    with Video(tmp_path / "out.mp4") as drawn:
        green = [np.sum((shot.rgb[..., 1] > 180) & (shot.rgb[..., 0] < 110)) for shot in drawn]
    assert [count > 300 for count in green] == [True, False, True]
    assert "a: é.mp4 frame 2  object " in cli("recognize", video, *options).out


def test_an_unreadable_video_gets_one_clear_line(cli, tmp_path, counting):
    whole = write_video(tmp_path / "whole.mp4", moving((1, 9, 9))).read_bytes()
    files = {"cut.mp4": whole[: len(whole) // 2], "text.mp4": b"not a video", "empty.mp4": b""}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    reasons = ["cut short", "not a video", "is empty", "does not exist", "is a folder"]
    for name, reason in zip([*files, "missing.mp4", "."], reasons, strict=True):
        ran = cli("recognize", tmp_path / name, *counting)
        assert (ran.status, ran.out) == (1, "")
        assert str(tmp_path / name) in ran.err
        assert reason in ran.err
    # In a process of its own, where FFmpeg has not yet been set to print its own complaints.
    assert run(tmp_path / "home", "recognize", tmp_path / "cut.mp4", *counting).err.count("\n") == 1


def test_a_video_that_ends_early_gives_what_it_has_and_counts_the_rest(cli, tmp_path, counting):
    video = write_video(tmp_path / "a.avi", moving((3, 9, 9)))
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    ran = cli("recognize", video, *counting)
    summary = ran.lines[-1]
    assert (ran.status, summary["read"], summary["processed"] + summary["refused"]) == (3, 30, 30)
    assert 10 < summary["processed"] == len(ran.lines) - 1 < 20
    assert "damaged or cut off" in ran.err


def test_a_network_camera_is_read_to_its_newest_frame_and_its_password_is_not_shown(cli, counting):
    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=next")
            self.end_headers()
            jpeg = encoded(backdrop(), "JPEG")
            head = b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
            self.wfile.write((head + jpeg + b"\r\n") * 20)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Camera) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        ran = cli("recognize", f"http://me:secret@127.0.0.1:{server.server_port}/door?token=secret", *counting)
        server.shutdown()
    *events, summary = ran.lines
    assert (events[-1]["frame"], events[-1]["stream"]) == (19, f"127.0.0.1:{server.server_port}/door")
    assert summary["processed"] + summary["dropped"] == 20
    assert "secret" not in ran.out + ran.err


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("recognize a.avi", 2, "say what to look for"),
        ("recognize a.avi --gallery nothing", 1, "no collection named nothing"),
        ("recognize a.avi --gallery g --tiles many", 2, "write it like 2x2"),
        ("recognize a.avi --gesture a.avi --tiles 3x3", 2, "leave --tiles out"),
        ("recognize a.avi --gesture a.avi", 1, "not a gesture"),
        ("recognize a.avi --gallery g --output a.avi", 2, "would overwrite"),
        ("recognize a.avi --gallery g --output b.gif", 2, "end its name with"),
        ("recognize a.avi a.avi --gallery g", 2, "name each with --stream"),
        ("video gesture a.avi g.gesture --from 5", 2, "of its 2.0 s"),
        ("video gesture a.avi g.gesture --from 1.3", 1, "nothing moves"),
        ("video gesture a.avi g.gesture --box 300,0,50,50", 2, "320 x 240"),
        ("video setup door --gallery g --latency -1", 2, "latency is -1"),
        ("video send door a.avi", 2, "mediastorm up"),
        ("video events door", 2, "not set up"),
    ],
)
def test_wrong_usage_says_how_to_mend_it(cli, tmp_path, monkeypatch, arguments, status, message):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "a.avi", moving((1, 60, 0), (1, 0, 0)))
    ran = cli(*arguments.split())
    assert ran.status == status
    assert message in ran.err


def test_the_template_that_setup_prints_runs_as_it_is_and_drop_removes_it(cli, tmp_path):
    clip = write_video(tmp_path / "a.avi", moving((1, 60, 0)))
    assert cli("video", "gesture", clip, tmp_path / "swipe.gesture", "--box", "40,30,180,110").status == 0
    (tmp_path / "printed.toml").write_text(cli("video", "setup", "door", "--gesture", tmp_path / "swipe.gesture").out)
    event, _ = cli("recognize", clip, "--template", tmp_path / "printed.toml", "--json").lines
    assert (event["gesture"], event["score"]) == ("swipe", pytest.approx(1, abs=0.05))
    assert cli("drop", "door", "--yes").status == 0
    assert "not set up" in cli("video", "events", "door").err


def test_a_budget_goes_to_the_camera_in_which_something_moves(counting, cli, tmp_path):
    busy = moving(*[(1, 100, 0), (1, -100, 0)] * 6)
    videos = [write_video(tmp_path / f"{n}.avi", busy if n == 2 else busy[:1] * len(busy)) for n in range(4)]
    *events, summary = cli("recognize", *videos, "--budget", 0.5, *counting).lines
    counts = collections.Counter(event["stream"] for event in events)
    assert (summary["read"], summary["processed"], summary["dropped"]) == (480, 240, 240)
    assert counts["2.avi"] > 100
    assert len(counts) == 4


def test_a_shed_model_chooses_the_cameras(counting, cli, tmp_path):
    cameras = [dataclasses.replace(coin(name), camera=Camera("brightness")) for name in ("door", "wall")]
    model = model_of(cameras, [vote("open", door=0.9, wall=0.5)], step=0.2, max_wait=1000)
    write_model(model, model_path(Settings.load(tmp_path / "home"), "doors"))
    video = write_video(tmp_path / "a.avi", [backdrop()] * 8)
    arguments = "recognize", video, video, "--shed", "doors", "--budget", 0.5, *counting, "--stream=wall"
    assert [event["stream"] for event in cli(*arguments, "--stream=door").lines[:-1]] == ["door"] * 8
    assert "did you mean 'door'" in cli(*arguments, "--stream=dor").err
