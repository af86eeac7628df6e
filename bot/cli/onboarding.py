"""`ranksweep init` and `ranksweep doctor`. Their libraries are imported late, as `check` needs none."""

import argparse
import os
import shutil
from pathlib import Path

from bot.model import UsageError
from bot.render.words import printable

_FILES = ("config", "workflow")


def configure_init(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pull-request",
        nargs="?",
        const="",
        metavar="OWNER/REPO",
        help="propose the files on GitHub instead, with your GITHUB_TOKEN (default: the remote `origin`)",
    )
    parser.add_argument(
        "--force",
        nargs="?",
        const="both",
        choices=[*_FILES, "both"],
        help="replace a file that differs (default: both)",
    )
    parser.set_defaults(run=_init)


def configure_doctor(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "repository", nargs="?", metavar="OWNER/REPO", help="default: those that the App is installed on"
    )
    parser.set_defaults(run=_doctor)


def _init(options: argparse.Namespace) -> int:
    from bot.onboarding.init.command import open_pull_request, write_files

    if not shutil.which("git"):
        raise UsageError("git is not on PATH, and `init` needs it to read the repository")
    forced = [name for name in _FILES if options.force in (name, "both")]
    if options.pull_request is None:
        lines = write_files(Path.cwd(), forced, os.environ)
    else:
        lines = open_pull_request(Path.cwd(), options.pull_request, forced, os.environ)
    for line in lines:
        print(printable(line), flush=True)
    return 0


def _doctor(options: argparse.Namespace) -> int:
    from bot.onboarding.doctor.command import doctor

    return doctor(options.repository, os.environ)
