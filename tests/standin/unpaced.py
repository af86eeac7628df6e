"""`ranksweep serve` without the second between writes that GitHub asks for and the stand-in does not."""

import sys

from bot.cli.serve import serve
from bot.service.settings import Timing

sys.exit(serve(worker=True, timing=Timing(write_gap=0, heartbeat=0.2)))
