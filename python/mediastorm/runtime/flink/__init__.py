"""What the jobs' graphs and operators share. Outside this package, only job files import PyFlink."""

import gc

# At the default of 700, every batch of parsed records sets off collections, and some of those walk all of Beam.
gc.set_threshold(20_000)
