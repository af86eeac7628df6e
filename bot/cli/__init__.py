"""The `ranksweep` command."""

import argparse
import errno
import gc
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from difflib import get_close_matches

USAGE_STATUS = 2
COULD_NOT_CHECK_STATUS = 3
INTERRUPTED_STATUS = 130
# What a shell reports for a program that SIGPIPE has ended.
BROKEN_PIPE_STATUS = 141


def main(argv: Sequence[str] | None = None) -> int:
    try:
        status = _as_the_process() if argv is None else _run(_parse(argv))
        print(end="", flush=True)
    except KeyboardInterrupt:
        return INTERRUPTED_STATUS
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC, errno.EDQUOT):
            raise
        # Python flushes once more at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno == errno.EPIPE:
            return BROKEN_PIPE_STATUS
        # A traceback's status would be that of a finding.
        print(f"ranksweep: {error}", file=sys.stderr)
        return COULD_NOT_CHECK_STATUS
    return status


def _as_the_process() -> int:
    # Modules hold no garbage, and at the exit none matters, but looking for it there
    # would take a third of a short check.
    gc.disable()
    with ExitStack() as stack:
        stack.callback(gc.freeze)
        interpreter = None
        if sys.argv[1:2] in (["check"], ["run"]):
            from bot.cli.head_start import head_start

            interpreter = stack.enter_context(head_start(sys.argv[2:]))
        options = _parse(sys.argv[1:])
        gc.freeze()
        gc.enable()
        if options.command in ("check", "run"):
            options.interpreter = interpreter
            # A check's syntax trees and results stay until it ends.
            gc.set_threshold(1_000_000)
        return _run(options)


def _run(options: argparse.Namespace) -> int:
    from bot.model import UsageError
    from bot.render.words import printable

    try:
        status: int = options.run(options)
    except UsageError as error:
        print(f"ranksweep: {printable(str(error))}", file=sys.stderr)
        return USAGE_STATUS
    return status


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser, commands = _parsers()
    if not argv:
        parser.exit(USAGE_STATUS, parser.format_help())
    options, rest = parser.parse_known_args(argv)
    flags = [word.partition("=")[0] for word in rest if word.startswith("-")]
    if options.command == "check" and not flags:
        # argparse takes only the paths on one side of an option.
        options.paths += rest
    elif rest:
        command = commands[options.command]
        known = re.findall(r"--[\w-]+", command.format_usage())
        hints = [
            f"did you mean {near}?" for flag in flags for near in get_close_matches(flag, known, 1, 0.75)
        ]
        hints += ["put `--` before the launch line"] * (options.command == "run" and "--" not in argv)
        hints += ["pytest's options go in the config's `pytest_args`"] * (options.command == "check")
        command.error("; ".join([f"unrecognized arguments: {' '.join(rest)}", *hints[:1]]))
    return options


def _parsers() -> tuple[argparse.ArgumentParser, Mapping[str, argparse.ArgumentParser]]:
    from importlib.metadata import version

    from bot.cli import check, explain, merge, onboarding

    parser = argparse.ArgumentParser(
        prog="ranksweep", description="Find bugs that show only at another device count."
    )
    parser.add_argument("--version", action="version", version=f"ranksweep {version('ranksweep')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, does: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=does, description=f"{does[0].upper()}{does[1:]}.")

    check.configure(command("check", "run the tests that a change reaches at several device counts"))
    check.configure_run(command("run", "run a training script at several device counts"))
    merge.configure(command("merge", "join the reports of a review's shards"))
    explain.configure(command("explain", "say what a kind of finding means and how to fix it"))
    serve = command("serve", "receive GitHub's webhooks and review pull requests")
    serve.add_argument("--no-worker", action="store_true", help="leave the reviews to `ranksweep worker`")
    serve.set_defaults(run=_serve)
    worker = command("worker", "review queued pull requests")
    worker.add_argument("--wait", action="store_true", help="with no App yet, wait for the set-up page")
    worker.set_defaults(run=_work)
    onboarding.configure_init(command("init", "write a config and a workflow for a repository"))
    onboarding.configure_doctor(command("doctor", "check the service's set-up, and say how to mend it"))
    return parser, commands.choices


# The service's libraries are slow to import, and `check` needs none of them.
def _serve(options: argparse.Namespace) -> int:
    from bot.cli.serve import serve

    return serve(worker=not options.no_worker)


def _work(options: argparse.Namespace) -> int:
    from bot.cli.serve import work

    return work(wait=options.wait)
