"""Read a file through `open_source`."""

from mediastorm.io.files.source import open_source
from mediastorm.records.spec import Spec
from support.records import as_dicts


def read(path, spec=None, into=None, **columns):
    """The file's records as dicts, and its refusals. `into` keeps the records read before an error."""
    records, refusals = [] if into is None else into, []
    with open_source(path, **columns) as source:
        if spec is None:
            guess = source.guess()
            spec = Spec(guess.dim, guess.dtype, versioned=guess.versioned)
        for block, refused, done in source.records(spec):
            assert 0 <= done <= 1
            records += as_dicts(block, spec)
            refusals += refused
    return records, refusals
