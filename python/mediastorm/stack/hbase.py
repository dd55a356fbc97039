"""The local HBase and its Thrift server."""

import contextlib
from pathlib import Path

from mediastorm.stack.durability import make_synchronous
from mediastorm.stack.jars import fetch, locked_jars
from mediastorm.stack.layout import HOST, PORTS, StackLayout, StackPlan, is_free, server_settings
from mediastorm.stack.probes import PROBE_SECONDS
from mediastorm.stack.processes import LOG4J_OPTION, Launch


def launch(layout: StackLayout, plan: StackPlan) -> Launch:
    make_synchronous(layout.data("hbase"))
    return _launch(layout, plan, ["-Xms1g", "-Xmx3g", "org.apache.hadoop.hbase.master.HMaster", "start"])


def launch_thrift(layout: StackLayout, plan: StackPlan) -> Launch:
    server = ["org.apache.hadoop.hbase.thrift.ThriftServer", "start", "-b", HOST, "-p", str(plan.ports["thrift"])]
    return _launch(layout, plan, ["-Xms256m", "-Xmx1g", *server])


def _launch(layout: StackLayout, plan: StackPlan, arguments: list[str]) -> Launch:
    options = [f"@{server_settings('hbase') / 'jvm.options'}", *jvm_options(layout.data("hbase"), plan.ports)]
    return Launch(class_path(), [*options, *arguments])


def class_path() -> list[Path]:
    return [server_settings("hbase"), *fetch(locked_jars("hbase"))]


def jvm_options(data: Path, ports: dict[str, int]) -> list[str]:
    """The log's settings, and the values that hbase-site.xml leaves open."""
    port_options = [f"-Dmediastorm.{name}.port={ports[name]}" for name in PORTS["hbase"]]
    return [LOG4J_OPTION, f"-Dmediastorm.data={data}", *port_options]


def is_ready(plan: StackPlan, tables: bool = True) -> bool:
    """Whether a row of every table, or of HBase's own, can be read through Thrift. Open ports come long before that."""
    import happybase
    from thriftpy2.thrift import TException

    if is_free(plan.ports["thrift"]) or is_free(plan.ports["regionserver"]):
        return False
    try:
        with contextlib.closing(
            happybase.Connection(HOST, plan.ports["thrift"], timeout=PROBE_SECONDS * 1000)
        ) as connection:
            connection.table("hbase:namespace").row(b"default")
            for table in filter(connection.is_table_enabled, connection.tables() if tables else ()):
                connection.table(table).row(b"\0")
    except (TException, OSError):
        return False
    return True
