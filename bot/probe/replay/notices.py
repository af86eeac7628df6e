"""Reads what a replayed function logs or prints about leaving data out."""

import contextlib
import io
import logging
import re
from collections.abc import Iterator
from unittest import mock

_ABOUT_A_LOSS = re.compile(
    r"\b((drop|discard|skip|ignor|omit|truncat|trim|duplicat)[emptsd]*(ing)?|le(av[a-z]+|ft) out|leftovers?"
    r"|remainder|(in)?divisible|divides?|multiple of)\b",
    re.IGNORECASE,
)


@contextlib.contextmanager
def loss_notices() -> Iterator[set[str]]:
    """Gives a set that holds those lines afterwards, whatever the level that the tests log at."""
    found: set[str] = set()
    written = io.StringIO()

    def handle(logger: logging.Logger, record: logging.LogRecord) -> None:
        with contextlib.suppress(TypeError, ValueError):  # as in logging, a wrong format is no error
            print(record.getMessage(), file=written)

    with (
        mock.patch.multiple(logging.Logger, handle=handle, isEnabledFor=lambda *_: True),
        contextlib.redirect_stdout(written),
        contextlib.redirect_stderr(written),
    ):
        yield found
    found.update(filter(_ABOUT_A_LOSS.search, written.getvalue().splitlines()))
