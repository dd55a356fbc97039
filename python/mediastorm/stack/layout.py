"""Where a home's stack keeps its files, and which ports it has."""

import json
import random
import socket
from dataclasses import asdict, dataclass
from pathlib import Path

from mediastorm.errors import ServiceError
from mediastorm.io.replacing import replacing, sync
from mediastorm.settings import Settings

HOST = "127.0.0.1"
# The ports of each service, first the one that clients use. A TaskManager takes any that are free.
PORTS = {
    "kafka": ("kafka", "controller"),
    "hbase": ("zookeeper", "master", "regionserver"),
    "thrift": ("thrift",),
    "jobmanager": ("rest", "rpc"),
}
# Below the ports that systems hand to outgoing connections, which could take one while its service is down.
_PORT_RANGE = range(20_000, 32_000)
_FORMAT = 1


@dataclass(frozen=True)
class StackLayout:
    settings: Settings

    @property
    def root(self) -> Path:
        return self.settings.home / "stack"

    @property
    def plan(self) -> Path:
        return self.root / "plan.json"

    def conf(self, name: str) -> Path:
        return self.root / "conf" / name

    def data(self, name: str) -> Path:
        return self.root / "data" / name

    def tmp(self, name: str) -> Path:
        return self.root / "tmp" / name

    def log(self, name: str) -> Path:
        return self.settings.logs / f"{name}.log"


@dataclass
class StackPlan:
    """What `up` remembers from one call to the next."""

    ports: dict[str, int]
    taskmanagers: int = 1

    def address(self, service: str) -> str:
        return f"{HOST}:{self.ports[PORTS[service][0]]}"

    @property
    def addresses(self) -> dict[str, str]:
        """The keys of mediastorm.toml that point at this stack."""
        return {"kafka": self.address("kafka"), "hbase": self.address("thrift"), "flink": self.address("jobmanager")}

    def taken_ports(self, service: str) -> list[int]:
        return [self.ports[name] for name in PORTS.get(service, ()) if not is_free(self.ports[name])]

    def choose_ports(self) -> None:
        """Give a free port to each name that has none, or has lost its own."""
        spare = (port for port in random.SystemRandom().sample(_PORT_RANGE, 1000) if port not in self.ports.values())
        for name in (name for names in PORTS.values() for name in names):
            if name not in self.ports or not is_free(self.ports[name]):
                self.ports[name] = next(filter(is_free, spare))

    def save(self, path: Path) -> None:
        write_file(path, json.dumps({"format": _FORMAT, **asdict(self)}, indent=2))

    @classmethod
    def load(cls, path: Path) -> "StackPlan":
        if not path.exists():
            return cls({})
        try:
            values = json.loads(path.read_text())
            if values["format"] > _FORMAT:
                raise ServiceError(f"{path} was written by a newer mediastorm; upgrade this one")
            return cls(
                {name: values["ports"][name] for names in PORTS.values() for name in names}, values["taskmanagers"]
            )
        except (ValueError, LookupError, TypeError):
            raise ServiceError(
                f"{path} is damaged. Run `mediastorm down`, delete that file and the addresses in mediastorm.toml, "
                "and run `mediastorm up`; the data stays."
            ) from None


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
    return True


def write_file(path: Path, content: str | bytes) -> None:
    """Replace `path` in one step, so that no reader sees half of it, even after a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
    sync(path.parent)


def server_settings(server: str) -> Path:
    """The project's kafka/ or hbase/ folder, which a wheel carries inside this package."""
    here = Path(__file__).parent
    packaged = here / "conf" / server
    return packaged if packaged.is_dir() else here.parents[2] / server
