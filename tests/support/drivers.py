"""For each registered job, how a test sets it up, feeds it, and finds its answers."""

import base64
import dataclasses
import zlib

import cv2
import numpy as np

from mediastorm.filter import api as filter
from mediastorm.io.kafka.client import topic_name
from mediastorm.recognize import api as recognize
from mediastorm.recognize.setups import Setup, built_in
from mediastorm.shed.algorithm.model import Camera
from mediastorm.shed.decider import Decider
from mediastorm.shed.model_file import model_path, write_model
from support.pictures import encoded, noise
from support.shedding import coin, vote, walks
from support.topics import make_topics, send_compressed
from support.video import make_galleries, moving, write_video

SMALL = 16_384  # the least max.message.bytes that a job takes
VECTOR = [1] * 176


def picture(seed):
    """In base64. No two seeds give copies."""
    return base64.b64encode(encoded(noise(48, 48, zlib.crc32(seed.encode())))).decode()


class Driver:
    """An item is one message on the job's input, with an id by which its answer is found."""

    job: str
    subject: str  # jobs of one subject share a name
    input: str
    sends = True  # else it shares the items of another job with this name and input
    outputs: tuple[str, ...]
    optional: tuple[str, ...] = ()  # fields that an item may have besides those of `message`
    read_a_round = 4  # what the job counts for three good items and a bad one

    def __init__(self, home, prefix):
        self.home, self.settings, self.name = home, home.settings, f"{prefix}-{self.subject}"
        self.topic = topic_name(self.name, self.input)
        self.got = {}  # the lines of each output

    def own(self, id):
        """Two inputs may lead to one collection."""
        return f"{id}-{self.input}"

    def prepare(self, folder):
        """Make what the job needs, with outputs as small as a user may make them."""

    def message(self, id):
        raise NotImplementedError

    def bad_message(self, id):
        raise NotImplementedError

    def answers(self):
        """The id of each item that was answered, as often as it was."""
        raise NotImplementedError

    def written(self):
        """In the unit of the job's counters."""
        return len(set(self.answers()))

    def refusals(self):
        return [one for one in self.got["refused"] if one["source"].startswith(self.topic)]

    def counts(self, status):
        return {count: status[count] or 0 for count in ("read", "refused", "shed")}

    def is_right(self):
        """Whether the answers, and what the job has learned, are those of an undisturbed run."""
        raise NotImplementedError

    def specimens(self):
        """For each topic that the job reads: a good message, and the other fields that it may have."""
        return {self.input: (self.message("specimen"), self.optional)}

    def send(self, ids, codec="zstd"):
        send_compressed(self.settings.kafka, self.topic, [self.message(id) for id in ids], codec)


class OfPhotos(Driver):
    subject = "photos"

    @property
    def collection(self):
        return self.home.collection(self.name)


class Index(OfPhotos):
    job, input, outputs = "index", "records", ("refused",)
    optional = ("tags", "vectors", "points", "delete")
    read_a_round = 8  # with what `extract` passes on

    def __init__(self, home, prefix):
        super().__init__(home, prefix)
        self.ids = []

    def prepare(self, folder):
        kinds = ("results", "refused", "duplicates", "receipts")
        make_topics(self.settings.kafka, self.name, records=2 * SMALL, **dict.fromkeys(kinds, SMALL))
        self.home.create(self.name, features="mpeg7")

    def message(self, id):
        self.ids.append(id)
        return {"id": id, "vector": VECTOR, "tags": {"name": id}}

    def bad_message(self, id):
        return {"id": id, "vector": [1]}

    def records(self):
        return [record for record in self.collection.get(self.ids) if record]

    def answers(self):
        return [record.id for record in self.records()]

    def written(self):
        return self.collection.info()["count"]

    def is_right(self):
        return all((one.vector.tolist(), one.tags) == (VECTOR, {"name": one.id}) for one in self.records())


class Extract(Index):
    job, input = "extract", "images"
    optional = ("tags", "path", "version", "delete")
    read_a_round = 4

    def prepare(self, folder):
        pass

    def message(self, id):
        self.ids.append(id)
        return {"id": id, "image": picture(id)}

    def bad_message(self, id):
        return {"id": id, "image": picture(id)[:400]}

    def written(self):
        return len(self.answers())

    def counts(self, status):
        """Its `refused` is the whole collection's."""
        counts = super().counts(status)
        return counts | {"refused": counts["refused"] - len(self.got["refused"]) + len(self.refusals())}

    def is_right(self):
        return all(self.collection.thumbnails(self.answers()))


class Pivots(OfPhotos):
    """Its items are those of `extract`. A bad image gets a verdict too."""

    job, input, outputs = "pivots", "images", ("duplicates",)
    sends = False

    def answers(self):
        return [verdict["id"] for verdict in self.got["duplicates"]]

    def refusals(self):
        return [verdict for verdict in self.got["duplicates"] if verdict["status"] == "error"]

    def standing(self):
        return {
            one["id"]: (one["status"], sorted(copy["id"] for copy in one["duplicates"]))
            for one in self.got["duplicates"]
        }

    def is_right(self):
        items = {id: verdict for id, verdict in self.standing().items() if str(id).startswith("item")}
        return all(verdict == ("error" if id.endswith("bad") else "ok", []) for id, verdict in items.items())

    def specimens(self):
        return {"checks": ({"id": "checked", "image": picture("checked")}, ("tags", "path"))}


class Search(OfPhotos):
    job, input, outputs = "search", "queries", ("results",)
    optional = ("where", "radius", "image")

    def message(self, id):
        return {"query_id": id, "vector": VECTOR, "k": 1, "exact": True}

    def bad_message(self, id):
        return {"query_id": id, "vector": [1]}

    def answers(self):
        return [one["query_id"] for one in self.got["results"] if "hits" in one]

    def refusals(self):
        return [one for one in self.got["results"] if "error" in one]

    def is_right(self):
        """The first round's queries may come before any record."""
        later = [one for one in self.got["results"] if "hits" in one and str(one["query_id"]).startswith("item")][3:]
        return all([hit["distance"] for hit in one["hits"]] == [0] for one in later)


class Filter(Driver):
    job, subject, input, outputs = "filter", "filter", "records", ("decisions", "refused", "status")
    optional = ("tags", "vectors", "delete")
    STAGES = """
        features = "vector"
        deadline = 600
        interval = 0.1
        [stages.learning]
        column = "wanted"
        classifier = "linear"
        capacity = 1e6
        [stages.pinned]
        column = "wanted"
        classifier = "linear"
        capacity = [100, 100]
    """
    WANTED = (30, 3)

    def prepare(self, folder):
        self.sent, random = 0, np.random.default_rng(0)
        rows = (f"r{row},{bool(row % 2)},{row % 2 * 3 + random.normal():.3f},{row % 7}\n" for row in range(300))
        (folder / "items.csv").write_text("id,wanted,v0,v1\n" + "".join(rows))
        (folder / "stages.toml").write_text(self.STAGES)
        filter.train(self.settings, self.name, folder / "items.csv", folder / "stages.toml")
        make_topics(self.settings.kafka, self.name, accepted=SMALL, decisions=SMALL, refused=SMALL, status=SMALL)
        filter.pin(self.settings, self.name, "pinned", 0.25)

    def message(self, id):
        self.sent += 1
        return {"id": id, "vector": self.WANTED}

    def bad_message(self, id):
        return self.message(id) | {"vector": [1]}

    def answers(self):
        return [one["id"] for one in self.got["decisions"] if one["outcome"] != "shed"]

    def status(self):
        return self.got["status"][-1] if self.got["status"] else {"read": 0, "retried": 0, "interval": 0}

    def is_right(self):
        """Its learners are saved together with these counts and the pin."""
        status = self.status()
        pinned = {one["point"] for one in self.got["decisions"][-3:] if one["stage"] == "pinned"}
        return (
            status["read"] - status["retried"] == self.sent
            and status["baseline"]["pinned"]["pin"] == 0.25
            and pinned == {0.25}
        )

    def specimens(self):
        return super().specimens() | {
            "control": ({"stage": "pinned", "point": 0.1}, ("model",)),
            "labels": ({"id": "labelled", "vector": self.WANTED, "wanted": True}, ("tags", "delete")),
        }


class Shed(Driver):
    """An item is a step, with a reading of every source."""

    job, subject, input, outputs = "shed", "shed", "readings", ("decisions", "plan", "steps", "refused")

    def prepare(self, folder):
        self.trial, self.budget = walks(budget=0.4), 0.4
        camera = dataclasses.replace(coin("camera"), camera=Camera("brightness"))
        wordy = [coin(f"{n:0250}") for n in range(70)]  # a plan that names them all is more than SMALL
        tasks = [vote(f"vote{n}", **{source.name: 0.9}) for n, source in enumerate([camera, *wordy])]
        model = self.trial.model
        self.model = dataclasses.replace(model, sources=(*model.sources, camera, *wordy), tasks=(*model.tasks, *tasks))
        write_model(self.model, model_path(self.settings, self.name))
        make_topics(self.settings.kafka, self.name, **dict.fromkeys(self.outputs, SMALL))
        self.library, self.ids, self.expected = Decider(self.model, base64.b64decode), [], {}
        self.read_a_round = 3 * len(self.model.sources) + 1

    def message(self, id, silent=()):
        step = len(self.ids)
        frame = cv2.imencode(".jpg", np.full((48, 64, 3), step // 3 % 2 * 255, np.uint8))[1]
        values = {source.name: step % 2 for source in self.model.sources}
        values |= {f"s{index}": float(value) for index, value in enumerate(self.trial.values[step])}
        values["camera"] = base64.b64encode(frame).decode()
        values = {source: value for source, value in values.items() if source not in silent}
        self.ids.append(id)
        self.expected |= {(step, one["task"]): one for one in self.library.decide(step, values, self.budget).decisions}
        return {"time": step, "values": values}

    def bad_message(self, id):
        return {"time": 0, "id": id}

    def answers(self):
        return [self.ids[one["step"]] for one in self.got["steps"]]

    def written(self):
        return len({(one["step"], source) for one in self.got["decisions"] for source in one["observed"]})

    def is_right(self):
        decisions, counts = self.got["decisions"], self.got["steps"][-1]["counts"]
        return (
            {(one["step"], one["task"]) for one in decisions} == set(self.expected)
            and all(one == self.expected[one["step"], one["task"]] for one in decisions)
            and all(counts[name] == self.library.counts[name] for name in ("observed", "shed", "missing"))
        )

    def specimens(self):
        reading = {"time": self.message("specimen")["time"], "source": "s0", "value": 1}
        return {"readings": (reading, ("values", "image")), "control": ({"budget": self.budget, "from": 0}, ())}


class Recognize(Driver):
    """An item is a stream of one frame. With no bound on latency no frame is dropped, and there is no controller."""

    job, subject, input, outputs = "recognize", "recognize", "frames", ("events", "outcomes", "refused")
    optional = ("frame", "time")
    TELL = """
def tell(_, frame):
    return [{"text": "x" * 10**6}] if frame.stream == "large" else [{"text": frame.stream}] * ("item" in frame.stream)
"""

    def prepare(self, folder):
        self.alias = f"{self.name}-gallery"
        for gallery, backup in make_galleries(folder).items():
            self.home.restore(f"{self.name}-{gallery}", backup)
        self.home.alias(self.alias, f"{self.name}-few")
        self.clip = write_video(folder / "clip.avi", moving((0.6, 60, 0), (0.8, 0, 0), patch="rocket"))
        recognize.cut_gesture(self.clip, folder / "swipe.gesture", 0, 0.5)
        (folder / "own.py").write_text(self.TELL)
        stages = built_in(self.alias, ["swipe.gesture"], most=1) | {"tell": {"run": "own.py:tell", "from": "frames"}}
        self.setup = Setup({"latency": 0, "stages": stages}, folder / "template.toml")
        recognize.set_up(self.settings, self.name, self.setup)
        make_topics(self.settings.kafka, self.name, **dict.fromkeys(self.outputs, SMALL))

    def message(self, id):
        return {"stream": id, "image": picture(id)}

    def bad_message(self, id):
        return {"stream": id, "image": picture(id)[:400]}

    def answers(self):
        return [one["stream"] for one in self.got["outcomes"] if one["status"] == "processed"]

    def is_right(self):
        told = {one["stream"] for one in self.got["events"] if one.get("text") == one["stream"]}
        return told == {id for id in self.answers() if id.startswith("item")}

    def specimens(self):
        return super().specimens() | {"acks": ({"done": 0}, ())}


DRIVERS = {driver.job: driver for driver in (Index, Extract, Pivots, Search, Filter, Shed, Recognize)}
