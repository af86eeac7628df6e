"""Whether a test itself says that its result depends on the device count."""

from bot.change.codebase import Codebase
from bot.model import Location


def expects_count(head: Codebase, location: Location) -> bool:
    return False
