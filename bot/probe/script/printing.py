"""In a script's own processes: reports the numbers that it prints after a word, as in `accuracy: 0.91`."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from ..channel import Channel
from ..frameworks import FRAMEWORKS
from ..names import is_bookkeeping, is_whereabouts
from ..patching import around
from ..protocol import Printed
from ..ranks.monitor import RankMonitor
from ..record.contents import digest, generator_state
from ..start.handover import HOST_VARIABLE
from ..variables import current_value

MAX_NUMBERS = 2000
MAX_LINE = 1000
_LABELLED = re.compile(
    r"""\b([A-Za-z][\w/@-]{0,39})["' :=]+(?:\w+\()?(-?\d+(?:\.\d+)?(?:e[-+]?\d{1,2})?)(?![\w:-]|\.\d)"""
)


def labelled_numbers(line: str) -> Iterator[tuple[str, float, float]]:
    """Yields the fields of `Printed`, but for numbers that describe the run, such as a time or a rank."""
    for label, text in _LABELLED.findall(line[:MAX_LINE]):
        if not (is_bookkeeping(label) or is_whereabouts(label)) and math.isfinite(float(text)):
            last_digit = int(Decimal(text).as_tuple().exponent)
            yield label, float(text), 0 if text.lstrip("-").isdigit() else 10.0**last_digit


def _random_state() -> str:
    # The script may print where no tensor can be read, as within `torch.func.grad`.
    with suppress(Exception):
        return digest(generator_state(each.default_generator()) for each in FRAMEWORKS.values())
    return ""


class PrintedNumbers:
    """Follows the first rank's output. The others' would come in no fixed order."""

    def __init__(self, channel: Channel, monitor: RankMonitor) -> None:
        self._channel, self._monitor, self._line, self._sent = channel, monitor, "", 0
        for stream in (sys.stdout, sys.stderr):
            around(stream, "write")(self._writing)

    def _writing(self, write: Any, text: str) -> Any:
        written = write(text)
        if self._sent < MAX_NUMBERS and self._is_first():
            *lines, rest = (self._line + text).split("\n")
            self._line = rest[:MAX_LINE]
            for number in (each for line in lines for each in labelled_numbers(line)):
                for place in self._channel.project.stack()[-1:]:
                    self._sent += 1
                    self._channel.send(Printed(*number, place, _random_state()))
        return written

    def _is_first(self) -> bool:
        return not self._monitor.rank and {*map(current_value, ("RANK", HOST_VARIABLE))} <= {"0", None}
