"""What makes a sweep quicker than a loop over pytest. None of it may change a result."""

from enum import Flag, auto


class Speedup(Flag):
    # Import the frameworks once, and fork each process and each rank from that.
    PRELOAD = auto()
    # Collect the tests once, and fork for each count.
    FORK_PER_COUNT = auto()
    # Run a test that never learns the count only once.
    COUNT_INDEPENDENT = auto()
    # Share bytecode and compiled programs between processes.
    COMPILED_CODE = auto()
    # Reuse the results of an earlier review.
    CACHE = auto()
