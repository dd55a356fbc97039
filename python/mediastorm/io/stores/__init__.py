"""The store: ordered keys and byte values with compare-and-set, in HBase or in one embedded file."""

from mediastorm.io.stores.base import Store
from mediastorm.io.stores.sqlite import SqliteStore
from mediastorm.settings import Settings

__all__ = ["Store", "embedded_store", "open_store"]


def embedded_store(settings: Settings) -> SqliteStore:
    return SqliteStore(settings.home / "store.sqlite")


def open_store(settings: Settings, timeout: float = 10) -> Store:
    """The home's store. `timeout` is how long HBase may take to answer one call."""
    if settings.embedded:
        return embedded_store(settings)
    from mediastorm.io.stores.hbase import HBaseStore

    return HBaseStore(settings.hbase, settings.hbase_table, timeout)
