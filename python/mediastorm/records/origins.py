"""Whether two photos are two files. If they are not, deleting "the copy" would lose the only one."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple


class Origin(NamedTuple):
    """The file that a photo was read from. A rename or a link keeps its inode and its time."""

    volume: int  # the machine and file system that hold the path which is its id, or 0 if its id is no path
    inode: int
    modified_ns: int


UPLOADED = Origin(0, 0, 0)


class FileStatus(NamedTuple):
    device: int
    inode: int
    modified_ns: int
    is_link: bool
    is_unchanged: bool  # by its size


class FileSighting(NamedTuple):
    """What this machine can see of a photo's file."""

    origin: Origin | None = UPLOADED  # None for a record from before origins were kept
    here: FileStatus | None = None
    absent: bool = False  # its id is a path that leads to nothing here
    gone: bool = False  # absent although its file system is here: not unmounted, and not another machine's

    @property
    def marks(self) -> set[tuple[int, ...]]:
        """Its inode and time, as they were and as they are."""
        return {seen[1:3] for seen in (self.origin, self.here) if seen and seen != UPLOADED}

    def is_same_file(self, other: "FileSighting") -> bool:
        if self.here and other.here:
            if self.here[:2] == other.here[:2]:
                return True
            if self.here.is_unchanged and other.here.is_unchanged:
                return False
        return bool(self.marks & other.marks)

    def is_missing_beside(self, other: "FileSighting") -> bool:
        if self.origin is None:  # it may be another machine's, which matters only beside a file that could be deleted
            return self.absent and other.here is not None
        return self.gone and not other.gone


def distinct_files(group: Mapping[str, FileSighting]) -> list[str]:
    """One name for each file, a symbolic link last of all. Beside a file that is here, none that is missing."""
    present = next((seen for seen in group.values() if seen.here), None)
    kept: list[str] = []
    by_mark: dict[tuple[int, ...], list[FileSighting]] = defaultdict(list)
    for id, seen in sorted(group.items(), key=lambda item: (item[1].here.is_link if item[1].here else 2, item[0])):
        is_alias = any(seen.is_same_file(other) for mark in seen.marks for other in by_mark[mark])
        if not is_alias and not (present and seen.is_missing_beside(present)):
            kept.append(id)
            for mark in seen.marks:
                by_mark[mark].append(seen)
    return sorted(kept)
