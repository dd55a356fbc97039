"""Read records and queries from files in bounded memory, and export records to files."""

from mediastorm.io.files.export import write_records
from mediastorm.io.files.formats import find_files
from mediastorm.io.files.source import Guess, Source, open_source

__all__ = ["Guess", "Source", "find_files", "open_source", "write_records"]
