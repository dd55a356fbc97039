"""A power cut loses the pages that the kernel has not written yet. What was acknowledged must be in none."""

import contextlib
import ctypes
import os

import happybase
import pytest

from mediastorm.io.kafka.client import Sender, Topics, topic_name
from mediastorm.stack.layout import StackLayout
from support.homes import fresh_name
from support.waiting import until

pytestmark = pytest.mark.stack

_CACHESTAT = 451  # a system call of Linux 6.5


def unwritten_pages(files):
    total = 0
    for file in files:
        whole, counts = (ctypes.c_uint64 * 2)(), (ctypes.c_uint64 * 5)()
        with file.open("rb") as opened:
            ctypes.CDLL(None).syscall(_CACHESTAT, opened.fileno(), whole, counts, 0)
        total += counts[1]
    return total


@pytest.fixture
def data(stack):
    (plain := stack.home / "unsynced").write_bytes(bytes(10_000))
    visible = os.uname().sysname == "Linux" and unwritten_pages([plain])
    plain.unlink()
    if not visible:
        pytest.skip("this kernel or file system does not show unwritten pages")
    return StackLayout(stack).data


def test_kafka_has_written_what_it_acknowledged(stack, data):
    topic = topic_name(name := fresh_name(), "records")
    with Topics(stack) as topics, Sender(stack) as sender:
        topics.ensure({topic: 1})
        sender.send(topic, os.urandom(100_000))
        sender.flush()
        (segment,) = data("kafka").glob(f"{topic}-0/*.log")
        found = segment.stat().st_size > 100_000, unwritten_pages([segment])
        topics.delete_all(name)
    assert found == (True, 0)


def test_hbase_has_written_its_log_and_what_it_flushed(stack, data):
    (host, port), table, root = stack.hbase.split(":"), fresh_name(), data("hbase") / "root"
    with contextlib.closing(happybase.Connection(host, int(port), timeout=60_000)) as connection:
        connection.create_table(table, {"d": {}})
        try:
            connection.table(table).put(b"row", {b"d:v": os.urandom(100_000)})
            logs = list(root.glob("WALs/*/*"))
            # Another table's put may be under way. Left to itself, the kernel would wait 30 s.
            until(lambda: logs and not unwritten_pages(logs), 2)
            connection.disable_table(table)
            (flushed,) = root.glob(f"data/default/{table}/*/d/*")
            assert unwritten_pages([flushed]) == 0
        finally:
            connection.delete_table(table, disable=True)
