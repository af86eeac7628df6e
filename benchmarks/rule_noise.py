"""Runs the static rules over the installed source of torch, jax, flax and optax, and prints what they say.

Exits with 1 if there is one finding or more per 200 files.
"""

import argparse
import re
import sys
import time
from functools import cached_property
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from bot.analysis.codebase import Codebase
from bot.policy import Policy
from bot.rules import suspect

PACKAGES = ("torch", "jax", "flax", "optax")
FILES_PER_FINDING = 200


class Installed(Codebase):
    """One package in site-packages, which git does not list."""

    def __init__(self, name: str) -> None:
        spec = find_spec(name)
        if spec is None or spec.origin is None:
            raise SystemExit(f"{name} is not installed")
        self.folder = Path(spec.origin).resolve().parent
        super().__init__(self.folder.parent)

    @cached_property
    def paths(self) -> frozenset[str]:
        return frozenset(file.relative_to(self.root).as_posix() for file in self.folder.rglob("*.py"))


def _holds(codebase: Codebase, path: str, wanted: re.Pattern[bytes]) -> bool:
    file = codebase.root / path
    return file.is_file() and bool(wanted.search(file.read_bytes()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", default=PACKAGES, help="packages, or paths of git checkouts")
    parser.add_argument("--matching", default="", metavar="REGEX", help="read only the files that hold this")
    args = parser.parse_args()
    wanted = re.compile(args.matching.encode())
    files = findings = 0
    for source in args.sources:
        is_checkout = (Path(source) / ".git").exists()
        codebase = Codebase(Path(source)) if is_checkout else Installed(source)
        python = [path for path in codebase.paths if path.endswith(".py")]
        scope = dict.fromkeys(path for path in python if not args.matching or _holds(codebase, path, wanted))
        started = time.process_time()
        evidence, unchecked = suspect(codebase, None, scope, Policy().counts)
        name = source if is_checkout else f"{source} {version(source)}"
        seconds = time.process_time() - started
        print(f"{name}: {len(scope)} files, {len(evidence)} findings, {seconds:.0f} s of CPU", flush=True)
        for found in evidence:
            place = found.location
            copies = f" and {len(found.copies)} copies" if found.copies else ""
            print(f"  {found.kind} {place}{copies}: {codebase.line(place.path, place.line).strip()}")
        for gap in unchecked:
            print(f"  unchecked {gap.what}: {gap.why}")
        files, findings = files + len(scope), findings + len(evidence)
    rate = findings * FILES_PER_FINDING / max(files, 1)
    print(f"{findings} findings in {files} files: {rate:.2f} per {FILES_PER_FINDING} files")
    return int(rate >= 1)


if __name__ == "__main__":
    sys.exit(main())
