"""The errors that users see. Each message says where, what and how to mend it."""

WHEN_DOWN = "`mediastorm status` shows what is down, and `mediastorm up` starts a local stack again"


class MediastormError(Exception):
    """Something failed for a reason that the message explains. The command line exits with 1."""


class UsageError(MediastormError, ValueError):
    """An argument or a setting is wrong, and nothing was done. The command line exits with 2."""


class InputError(MediastormError, ValueError):
    """A file or a message cannot be read, or not to its end."""


class NoSuchCollectionError(MediastormError):
    """The collection does not exist, or was dropped while it was in use."""


class ServiceError(MediastormError):
    """Kafka, HBase, Flink or the embedded store did not do what was asked. A write may still have happened."""


class DamagedError(MediastormError):
    """A stored row is missing or fails its checksum."""
