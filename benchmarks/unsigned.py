"""The peak memory of `ranksweep serve` under 200 unsigned requests at once, and its answers to signed ones.

    python -m benchmarks.unsigned [--seconds 10]

Each kind of request meets a new service, with its worker, on loopback. A request that ends is sent again.
"""

import argparse
import asyncio
import itertools
import os
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from tests.conftest import Repo
from tests.service.unsigned import KINDS, peak_memory, send
from tests.standin import StandIn, serving

AT_ONCE, MOST_MEMORY = 200, 200e6


async def under_load(github, delivery, kinds, seconds):
    """Sends a signed delivery ten times a second. Gives the time that each took, or None if it failed."""
    port, end, times = urlsplit(github.webhooks.url).port, time.monotonic() + seconds, []

    async def keep_sending(kind):
        while True:
            await send(port, kind())

    senders = [
        asyncio.create_task(keep_sending(kind)) for kind, _ in zip(itertools.cycle(kinds), range(AT_ONCE))
    ]
    while time.monotonic() < end:
        await asyncio.sleep(0.1)
        start = time.monotonic()
        try:
            await asyncio.to_thread(github.webhooks.deliver, replace(delivery, id=f"signed-{len(times)}"))
            times.append(time.monotonic() - start)
        except (OSError, AssertionError):
            times.append(None)
    for each in senders:
        each.cancel()
    return times


def measure(name, kinds, seconds) -> bool:
    with tempfile.TemporaryDirectory() as folder, StandIn(Path(folder, "github")) as github:
        hosted = github.add_repository("acme/mixer", Repo(Path(folder, "clone")).root)
        with github.webhooks.held() as held:
            hosted.open_pull(draft=True)
        with serving(github) as service:
            idle = peak_memory(service.pid)
            times = asyncio.run(under_load(github, held[0], kinds, seconds))
            peak = peak_memory(service.pid)
    answered = [each for each in times if each is not None]
    print(
        f"{name}: {idle / 1e6:.0f} MB idle, {peak / 1e6:.0f} MB at the peak; {len(answered)} of {len(times)} "
        f"signed deliveries stored, the slowest in {max(answered, default=0):.2f} s"
    )
    return peak < MOST_MEMORY and len(answered) == len(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=int, default=10)
    runs = {name: [kind] for name, kind in KINDS.items()} | {"all kinds": list(KINDS.values())}
    seconds = parser.parse_args().seconds
    passed = [measure(name, kinds, seconds) for name, kinds in runs.items()]
    print(f"load average: {os.getloadavg()[0]:.1f}")
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
