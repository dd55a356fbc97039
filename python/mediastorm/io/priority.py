"""Let upkeep use only the processor time that writes and queries leave."""

import os
import sys

_NICENESS = 10  # about a tenth of a busy core, so that it is never starved outright


def yield_to_others() -> None:
    """Lower the calling thread's priority for good. Only Linux keeps one for each thread."""
    if sys.platform == "linux":
        os.nice(_NICENESS)
