"""`ranksweep serve` at full speed: no second between writes to GitHub, and reviews at normal priority."""

import sys

from bot.cli.serve import serve
from bot.sandbox import process
from bot.service.settings import Timing

process.NICENESS = 0
sys.exit(serve(worker=True, timing=Timing(write_gap=0, heartbeat=0.2)))
