"""`bench spread`: the same ingest on one TaskManager and on two, and what each service spends on it."""

from collections import Counter
from collections.abc import Iterator

from mediastorm.api.home import Home
from mediastorm.bench import feeds
from mediastorm.bench.datasets import Dataset
from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import Pipe, processor_seconds
from mediastorm.errors import UsageError
from mediastorm.progress import Report
from mediastorm.stack.local import LocalStack


def measure(home: Home, data: Dataset, warm: float, report: Report) -> Iterator[Figure]:
    stack, messages, millions, found = LocalStack(home.settings), feeds.blocks(data), len(data.base) / 1e6, []
    if not stack.exists or home.status()["jobs"]:
        raise UsageError("this changes the number of TaskManagers; give it a local stack with no jobs, or a new --home")
    try:
        for count in (1, 2):
            stack.up(report, count)
            with Pipe(home, data) as pipe:
                pipe.warm(messages, warm)
                pipe.empty()
                before, seconds = processor_seconds(home.settings), pipe.time(messages).in_all
                spent = {name: used - before[name] for name, used in processor_seconds(home.settings).items()}
                yield Figure(f"TaskManagers {count}: indexed", len(data.base) / seconds, "a second")
                for name, used in spent.items():
                    yield Figure(f"TaskManagers {count}: {name}, for a million", used / millions, "processor seconds")
                found.append(pipe.collection.search(data.queries[:200], exact=True).distances)
                sizes = Counter[str]()
                for segment in pipe.stored.manifest().segments:
                    sizes[segment.shard] += segment.rows
    finally:
        stack.up(report, 1)
    workers = [used for name, used in spent.items() if name.endswith("workers")]
    yield Figure("exact answers that differ", int((found[0] != found[1]).any(axis=1).sum()), at_most=0)
    yield Figure("the larger shard's share of the vectors", max(sizes.values()) / sizes.total(), at_most=0.55)
    yield Figure("the busier TaskManager's share of Python's time", max(workers) / sum(workers))
