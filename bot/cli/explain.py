"""`ranksweep explain`."""

import argparse
import difflib
from importlib.resources import files

from bot.model import UsageError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", metavar="KIND", help="without one, the kinds are listed")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    pages = {page.name.removesuffix(".md"): page for page in (files("bot") / "kinds").iterdir()}
    kinds = sorted(pages)
    if options.kind is None:
        print("\n".join(kinds))
        return 0
    kind = options.kind.lower().replace("_", "-")
    if kind not in pages:
        hint = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(kind, kinds, n=1))
        raise UsageError(f"unknown kind `{options.kind}`.{hint} The kinds are {', '.join(kinds)}.")
    print(pages[kind].read_text(encoding="utf-8"), end="")
    return 0
