"""The `ranksweep` command."""

import argparse
import gc
import sys
from collections.abc import Sequence
from contextlib import ExitStack

USAGE_STATUS = 2
INTERRUPTED_STATUS = 130


def main(argv: Sequence[str] | None = None) -> int:
    if argv is not None:
        return _run(_parser().parse_args(argv))
    # The process is ours. Modules hold no garbage, and at the exit none matters, but looking for it there
    # would take a third of a short check.
    gc.disable()
    with ExitStack() as stack:
        stack.callback(gc.freeze)
        interpreter = None
        if sys.argv[1:2] in (["check"], ["run"]):
            from bot.cli.head_start import head_start

            interpreter = stack.enter_context(head_start(sys.argv[2:]))
        parser = _parser()
        gc.freeze()
        gc.enable()
        options = parser.parse_args()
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
    except KeyboardInterrupt:
        return INTERRUPTED_STATUS
    return status


def _parser() -> argparse.ArgumentParser:
    from importlib.metadata import version

    from bot.cli import check, explain, merge, onboarding

    parser = argparse.ArgumentParser(
        prog="ranksweep", description="Find bugs that show only at another device count."
    )
    parser.add_argument("--version", action="version", version=f"ranksweep {version('ranksweep')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    check.configure(commands.add_parser("check", help="review this checkout"))
    check.configure_run(commands.add_parser("run", help="sweep one launch line"))
    merge.configure(commands.add_parser("merge", help="join the reports of a review's shards"))
    explain.configure(
        commands.add_parser("explain", help="say what a kind of finding means and how to fix it")
    )
    serve = commands.add_parser("serve", help="receive GitHub's webhooks and review pull requests")
    serve.add_argument("--no-worker", action="store_true", help="leave the reviews to `ranksweep worker`")
    serve.set_defaults(run=_serve)
    worker = commands.add_parser("worker", help="review queued pull requests")
    worker.add_argument("--wait", action="store_true", help="with no App yet, wait for the set-up page")
    worker.set_defaults(run=_work)
    onboarding.configure_init(
        commands.add_parser("init", help="write a config and a workflow for a repository")
    )
    onboarding.configure_doctor(
        commands.add_parser("doctor", help="check the service's set-up, and say how to mend it")
    )
    return parser


# The service's libraries are slow to import, and `check` needs none of them.
def _serve(options: argparse.Namespace) -> int:
    from bot.cli.serve import serve

    return serve(worker=not options.no_worker)


def _work(options: argparse.Namespace) -> int:
    from bot.cli.serve import work

    return work(wait=options.wait)
