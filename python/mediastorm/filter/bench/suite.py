"""`bench filter`."""

from collections.abc import Iterator
from pathlib import Path

from threadpoolctl import threadpool_limits

from mediastorm.bench.figures import Figure
from mediastorm.bench.harness import cluster
from mediastorm.filter.bench import on_stack, replayed, simulated
from mediastorm.filter.bench.chains import QUERIES, train_query
from mediastorm.progress import Report
from mediastorm.settings import Settings


def measure(
    settings: Settings, data: Path, plots: Path | None, seeds: int, job: bool, report: Report
) -> Iterator[Figure]:
    report("Training the stages")
    queries = [train_query(data, name) for name in QUERIES]
    with threadpool_limits(1):
        yield from simulated.measure(queries[0], plots, seeds)
        for at, query in enumerate(queries):
            yield from replayed.measure(query, queries[at - 1])
    if job:
        with cluster(settings, report) as home:
            for query in queries[:2]:
                report(f"Running the job on {query.name}")
                yield from on_stack.measure(home, query)
