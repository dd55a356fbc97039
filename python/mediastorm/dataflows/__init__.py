"""The Flink jobs. No other package imports PyFlink."""

import gc
import sys

# PyFlink's worker replaces `print`, and Numba will not load unless the module that it names holds it.
if not hasattr(sys.modules[print.__module__], "print"):
    sys.modules[print.__module__].__dict__["print"] = print

# At the default of 700, every batch of parsed records sets off collections, and some of those walk all of Beam.
gc.set_threshold(20_000)
