"""How much of one test is recorded, in each process."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from ..arrays import NoValues

# Later calls of a function mostly repeat the first ones, and take what the first ones returned.
CALLS_PER_FUNCTION = 8
MAX_TEST_OBJECTS = 50_000
# Digesting takes time. Past the first bound, only each function's first call is recorded.
ALL_CALLS_BYTES = 256 * 2**20
MAX_TEST_BYTES = 4 * 2**30
# In a script's ranks. Its weights are compared as it trains.
MAX_SCRIPT_BYTES = 32 * 2**20
MAX_TEST_OUTPUTS = 2000


class TooLargeToRecord(Exception):
    pass


def calls_per_function(bytes_read: int) -> int:
    return CALLS_PER_FUNCTION if bytes_read < ALL_CALLS_BYTES else 1


def mind_bounds(bytes_read: int, outputs: int) -> None:
    if bytes_read > MAX_TEST_BYTES or outputs > MAX_TEST_OUTPUTS:
        raise TooLargeToRecord(f"the test is past {MAX_TEST_BYTES >> 30} GiB or {MAX_TEST_OUTPUTS} results")


@contextmanager
def without_errors(name: str, complain: Callable[[str], None]) -> Iterator[None]:
    """Keeps the errors in recording a function from the test, and says what was left out."""
    numpy = sys.modules.get("numpy")
    try:
        # An overflow in a summary must not warn, or raise, in the test's name.
        with numpy.errstate(all="ignore") if numpy else nullcontext():
            yield
    except TooLargeToRecord as bound:
        complain(f"`{name}` was not recorded: {bound}")
    except NoValues:
        pass
    except Exception as error:
        complain(f"`{name}` could not be recorded: {type(error).__name__}")
