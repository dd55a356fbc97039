"""What an operator does to the local HBase, through its own Java client: split the table, and move a region."""

import contextlib
import socket
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from py4j.java_gateway import JavaGateway
from py4j.protocol import Py4JJavaError

from mediastorm.bench.harness import PATIENCE_SECONDS, Watcher
from mediastorm.errors import MediastormError
from mediastorm.io.waiting import wait_until
from mediastorm.settings import Settings
from mediastorm.stack import hbase
from mediastorm.stack.java import java_home
from mediastorm.stack.layout import HOST, StackLayout, StackPlan, server_settings


class Regions(contextlib.AbstractContextManager):
    def __init__(self, settings: Settings) -> None:
        self._layout, self._java = StackLayout(settings), str(java_home() / "bin" / "java")
        self._ports, self._classes = StackPlan.load(self._layout.plan).ports, ":".join(map(str, hbase.class_path()))
        options = {"classpath": self._classes, "javaopts": self._options(), "java_path": self._java}
        self._gateway = JavaGateway.launch_gateway(**options, die_on_exit=True)
        self._hbase = self._gateway.jvm.org.apache.hadoop.hbase
        self._admin = self._hbase.client.ConnectionFactory.createConnection().getAdmin()
        self._table = self._hbase.TableName.valueOf(settings.hbase_table)
        self._locator = self._admin.getConnection().getRegionLocator(self._table)

    def __exit__(self, *_: object) -> None:
        self._gateway.shutdown()

    def starts(self) -> list[bytes]:
        return [bytes(region.getStartKey()) for region in self._admin.getRegions(self._table)]

    def split(self, salts: str) -> None:
        """Flushing and compacting in between lets a new region be split again at once."""
        for salt in (salt.encode() for salt in salts if salt.encode() not in self.starts()):
            self._admin.split(self._table, salt)
            self._until(
                lambda salt=salt: (
                    salt in self.starts() and not self._admin.getClusterMetrics().getRegionStatesInTransition()
                )
            )

    def move_there_and_back(self, salt: str) -> None:
        """To a second region server, which runs for as long as this takes."""
        (region,) = (one for one in self._admin.getRegions(self._table) if one.containsRow(salt.encode()))
        (first,) = self._admin.getRegionServers()

        def arrives(server: Any) -> bool:
            # Asked again and again: HBase lists a new server before it can take a region.
            if self._locator.getRegionLocation(salt.encode(), True).getServerName().equals(server):
                return True
            with contextlib.suppress(Py4JJavaError):
                self._admin.move(region.getEncodedNameAsBytes(), server)
            return False

        self._admin.balancerSwitch(False, True)  # or it would give the second server other regions too
        try:
            with self._second_server() as second:
                for server in (second, first):
                    self._until(partial(arrives, server))
                    time.sleep(5)  # writes go there for a while
        finally:
            self._admin.balancerSwitch(True, True)

    @contextlib.contextmanager
    def _second_server(self) -> Iterator[Any]:
        with socket.create_server((HOST, 0)) as probe:
            port = probe.getsockname()[1]
        options = [f"@{server_settings('hbase') / 'jvm.options'}", *self._options(regionserver=port), "-Xmx2g"]
        server = ["org.apache.hadoop.hbase.regionserver.HRegionServer", "-Dhbase.cluster.distributed=true", "start"]
        with self._layout.log("second-region-server").open("w") as log:
            process = subprocess.Popen([self._java, "-cp", self._classes, *options, *server], stdout=log, stderr=log)

        def named() -> list[Any]:
            return [one for one in self._admin.getRegionServers() if one.getPort() == port]

        try:
            self._until(named)
            yield named()[0]
            self._admin.stopRegionServer(named()[0].getAddress().toString())
            process.wait(PATIENCE_SECONDS)
        finally:
            process.kill()
            process.wait()

    def _options(self, **ports: int) -> list[str]:
        own = hbase.jvm_options(self._layout.data("hbase"), self._ports | ports)
        return ["-Djava.net.preferIPv4Stack=true", "-Dlog.to=console", *own]

    @staticmethod
    def _until(condition: Any) -> None:
        if not wait_until(condition, PATIENCE_SECONDS, 1):
            raise MediastormError("HBase did not finish with a region; `mediastorm logs hbase` shows why")


class LoggedBytes(Watcher):
    """All that is written to HBase, keys and deletes included, by the growth of its write-ahead logs."""

    def __init__(self, settings: Settings) -> None:
        self._root, self._sizes = StackLayout(settings).data("hbase") / "root", dict[str, int]()
        self._look()
        self._before = sum(self._sizes.values())
        super().__init__(self._look, 1)

    @property
    def total(self) -> int:
        self._look()
        return sum(self._sizes.copy().values()) - self._before

    def _look(self) -> None:
        logs: list[Path] = [*self._root.glob("WALs/*/*"), *self._root.glob("oldWALs/*")]
        for path in (path for path in logs if not path.name.startswith(".")):
            with contextlib.suppress(FileNotFoundError):
                self._sizes[path.name] = path.stat().st_size
