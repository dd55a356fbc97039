"""Which services are up, and which jobs run."""

import contextlib
import dataclasses
import socket
from typing import Any

from mediastorm.adapters.stack.local import LocalStack
from mediastorm.errors import ServiceError
from mediastorm.index.catalog import Catalog
from mediastorm.settings import Settings


def service_status(settings: Settings, catalog: Catalog) -> dict[str, Any]:
    """A service of the local stack is up if its process runs, and one of another cluster if it answers."""
    stack = LocalStack(settings)
    services = {
        name: dataclasses.asdict(state) | {"up": state.pid is not None} for name, state in stack.services().items()
    }
    if settings.embedded:
        return {"store": "embedded", "services": services, "jobs": []}
    from mediastorm.api.jobs import Jobs

    if not stack.exists:
        given = {
            "kafka": settings.kafka,
            "hbase": settings.hbase,
            "thrift": settings.hbase,
            "jobmanager": settings.flink,
        }
        for name, address in given.items():
            services[name] |= {"address": address, "up": _listens(address)}
        services["hbase"]["up"] = services["thrift"]["up"] and _store_answers(catalog)
    jobs = []
    with contextlib.suppress(ServiceError):
        jobs = Jobs(settings).all()
        if not stack.exists:
            services["taskmanager"]["up"] = Jobs(settings).flink.slots()[1] > 0
    return {"store": "hbase", "services": services, "jobs": jobs}


def _store_answers(catalog: Catalog) -> bool:
    try:
        catalog.names()
    except ServiceError:
        return False
    return True


def _listens(addresses: str) -> bool:
    for address in addresses.split(","):
        host, port = address.rsplit(":", 1)
        with contextlib.suppress(OSError), socket.create_connection((host, int(port)), 2):
            return True
    return False
