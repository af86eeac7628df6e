"""`ranksweep merge`, and the option `--shard` whose reports it joins."""

import argparse
import re
from pathlib import Path

from bot.model import MAX_SHARDS, Shard
from bot.render import FORMATS
from bot.render.report_files import merge_files


def shard_of(text: str) -> Shard:
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        raise argparse.ArgumentTypeError(
            f"expected I/N as in 2/4, with I from 1 to N, and N up to {MAX_SHARDS}"
        )
    return Shard(index=int(match[1]), total=int(match[2]))


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "Join the JSON reports of `check --shard I/N`. A shard with no report is a gap."
    parser.epilog = "The exit status is that of `check`."
    parser.add_argument("reports", nargs="+", metavar="FILE|FOLDER", type=Path)
    parser.add_argument("--format", type=str.lower, choices=FORMATS, default="text")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    report = merge_files(options.reports)
    print(FORMATS[options.format](report), flush=True)
    return report.verdict.exit_status
