"""How much of one test is recorded, in each process."""

# Later calls of a function mostly repeat the first ones, and take what the first ones returned.
CALLS_PER_FUNCTION = 8
MAX_TEST_OBJECTS = 50_000
MAX_TEST_BYTES = 256 * 2**20
MAX_TEST_OUTPUTS = 2000
