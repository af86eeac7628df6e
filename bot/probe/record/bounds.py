"""How much of one test is recorded, in each process."""

# Later calls of a function mostly repeat the first ones, and take what the first ones returned.
CALLS_PER_FUNCTION = 8
MAX_TEST_OBJECTS = 50_000
# Digesting takes time. Past the first bound, only each function's first call is recorded.
ALL_CALLS_BYTES = 256 * 2**20
MAX_TEST_BYTES = 4 * 2**30
# In a script's ranks. Its weights are compared as it trains.
MAX_SCRIPT_BYTES = 32 * 2**20
MAX_TEST_OUTPUTS = 2000
