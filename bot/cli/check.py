"""`ranksweep check` and `ranksweep run`."""

import argparse
import math
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import FrameType

from pydantic import ValidationError

from bot.analysis.git import GitError, find_root
from bot.cli import INTERRUPTED_STATUS
from bot.cli.head_start import named_python
from bot.cli.merge import shard_of
from bot.cli.progress import Progress
from bot.cli.rules_ahead import applying_rules_ahead
from bot.fixes.worktree import apply_fixes
from bot.model import STOPPED, Finding, Report, UsageError
from bot.policy import CONFIG_PATH, MAX_CONFIG_BYTES, Policy, config_path, parse_policy
from bot.policy.fields import MAX_COUNT
from bot.policy.scripts import DEFAULT_STEPS, Script
from bot.render import FORMATS, early
from bot.render.terminal import applied
from bot.review import review
from bot.run.default_python import default_python
from bot.run.executor import LocalExecutor
from bot.run.gpu_discovery import NoGpu, find_gpus
from bot.selection.change import Change, read_change, read_launch
from bot.selection.entries import SCRIPT_PREFIX
from bot.selection.extra_tests import ExtraTests


def configure(parser: argparse.ArgumentParser) -> None:
    parser.description = "Run the named tests, or those that the change reaches, at several device counts."
    parser.add_argument(
        "paths", nargs="*", metavar="PATH|TEST_ID", help="default: what differs from the base"
    )
    parser.add_argument("--base", metavar="REF", help="default: the merge base with the default branch")
    parser.add_argument(
        "--shard",
        metavar="I/N",
        type=shard_of,
        help="run one of N parts; `ranksweep merge` joins the reports",
    )
    _add_options(parser)
    parser.set_defaults(line=None)


def configure_run(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Run one launch line at several device counts, as in: ranksweep run -- torchrun train.py"
    )
    parser.add_argument(
        "line",
        nargs="+",
        metavar="WORD",
        help="the launch line, after `--`; its number of processes is replaced",
    )
    parser.add_argument(
        "--steps",
        metavar="N",
        help=f"stop after N updates of the weights, or with 0 never; default: {DEFAULT_STEPS}, "
        "but a short script runs to its end",
    )
    parser.add_argument("--prepare", metavar="COMMAND", help="a shell command that first makes data in {out}")
    parser.add_argument(
        "--resume", metavar="LINE", help="a launch line that resumes from a checkpoint in {out}"
    )
    parser.add_argument("--axes", metavar="tp,pp", help="placeholders of the line to try at sizes above 1")
    parser.add_argument("--base", metavar="REF", help="also run what fails on this commit")
    _add_options(parser)
    parser.set_defaults(paths=[], shard=None)


def _add_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Exit status: 0 passed or partly checked, 1 failed (by default, on an error and not on a warning), "
        "2 usage or config, 3 could not check, 130 stopped."
    )
    parser.add_argument("--counts", metavar="1,2,4,8", help="the device counts to compare")
    parser.add_argument("--hosts", metavar="1,2", help="the numbers of hosts to spread them over")
    parser.add_argument("--python", metavar="PATH", help="the project's interpreter; default: the active one")
    parser.add_argument("--format", type=str.lower, choices=FORMATS, default="text")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--static-only", action="store_true", help="apply the rules and run nothing")
    where.add_argument("--gpu", action="store_true", help="run on this machine's GPUs and simulate nothing")
    fixes = parser.add_mutually_exclusive_group()
    fixes.add_argument("--fix", action="store_true", help="apply the verified fixes to the working tree")
    fixes.add_argument("--no-fix-search", action="store_true", help="stop at the verdict and try no edit")
    parser.add_argument(
        "--also",
        metavar="ID|@FILE",
        action="append",
        default=[],
        help="a test id or path to run as well, or a file with one on each line; may be repeated",
    )
    parser.add_argument(
        "--config", metavar="FILE", type=Path, help=f"default: {CONFIG_PATH}, if there is one"
    )
    parser.add_argument(
        "--suites-within",
        metavar="SECONDS",
        type=float,
        default=math.inf,
        help="stop the search for fixes and the downstream suites this long after the start",
    )
    parser.set_defaults(run=run, interpreter=None)


def run(options: argparse.Namespace) -> int:
    _on_signal(signal.default_int_handler)
    cwd, executor, as_typed = Path.cwd(), None, partial(_with_typed_options, options)
    try:
        root = find_root(cwd)
        policy = _policy(root, options.config, {"counts": options.counts, "hosts": options.hosts})
        policy = policy.model_copy(update={"fix_budget": 0}) if options.no_fix_search else policy
        python = None if options.static_only else find_python(options.python, root, os.environ)
        is_named = options.paths or options.line
        with nullcontext() if is_named else applying_rules_ahead(root, options.base, policy):
            if options.line:
                # A refusal at a probe count is no finding, and replays have counts of their own.
                policy = policy.model_copy(update={"probe_counts": ()})
                change = read_launch(root, _script(options, root, cwd), options.base, policy)
            else:
                change = read_change(root, cwd, options.paths, options.base, policy, by_function=bool(python))
            change = _with_files_of_scripts(change, options) if options.static_only else change
            extra = ExtraTests(change, list(_expanded(options.also)), cwd, policy)
            gpus = find_gpus(os.environ) if options.gpu else None
            deadline = time.time() + options.suites_within
            worded = early.as_json if options.format == "json" else early.as_text
            with (
                Progress(sys.stderr, lambda each: worded(as_typed(each))) as progress,
                ExitStack() as running,
            ):
                if python:
                    executor = LocalExecutor(
                        python, policy, progress.show, gpus, deadline, options.interpreter
                    )
                    _on_signal(partial(_stop, running.enter_context(executor)))
                report = review(change, policy, executor, extra, deadline, options.shard, progress.announce)
    except KeyboardInterrupt:
        print(FORMATS[options.format](Report.could_not_check("the change", STOPPED)), flush=True)
        return INTERRUPTED_STATUS
    except NoGpu as error:
        report = Report.could_not_check("the GPUs", f"no GPU was found: {error}")
        report = report.model_copy(update={"head": change.head_commit})
    except (GitError, OSError) as error:
        report = Report.could_not_check("the checkout", str(error))
    report = report.model_copy(update={"findings": tuple(map(as_typed, report.findings))})
    print(FORMATS[options.format](report), flush=True)
    if executor and executor.is_stopped:
        return INTERRUPTED_STATUS
    if options.fix:
        print(applied(apply_fixes(root, report.findings) if report.findings else []), file=sys.stderr)
    # Also with `--fix`: what was checked has the fault, and CI must not pass for a tree that nobody commits.
    return report.verdict.exit_status


def _with_typed_options(options: argparse.Namespace, finding: Finding) -> Finding:
    """Adds what its command needs to show it again. Other formats are read where these paths do not exist."""
    if options.format != "text":
        return finding
    words = shlex.split(finding.command)
    end = words.index("--") if "--" in words else len(words)
    typed = {f"--{name}": getattr(options, name) for name in ("counts", "base", "config", "python")}
    added = [str(word) for pair in typed.items() if pair[1] and pair[0] not in words[:end] for word in pair]
    return finding.model_copy(update={"command": shlex.join([*words[:end], *added, *words[end:]])})


def _with_files_of_scripts(change: Change, options: argparse.Namespace) -> Change:
    """Names the files of the scripts that were asked for. With no run, the rules would read none of them."""
    files = {entry.id: entry.file for entry in change.selection.entries}
    asked = [path.partition("::")[0] for path in options.paths if path.startswith(SCRIPT_PREFIX)]
    for name in files if options.line else asked:
        if name not in files:
            raise UsageError(f"{name}: the config has no such script")
        if not files[name]:
            raise UsageError(
                "--static-only: the line starts no Python file of the project; `check` the files"
            )
        change = replace(change, named=(*(change.named or ()), files[name]))
    return change


def _on_signal(handler: Callable[[int, FrameType | None], object]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # A job that a shell has put in the background ignores Ctrl-C, and one under `nohup` a hang-up.
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, handler)


def _stop(executor: LocalExecutor, *received: object) -> None:
    """Lets the review report what it has. A second signal unwinds, which ends the probe processes too."""
    executor.stop()
    _on_signal(signal.default_int_handler)


def _expanded(arguments: Sequence[str]) -> Iterator[str]:
    for argument in arguments:
        if not argument.startswith("@"):
            yield argument
            continue
        try:
            lines = Path(argument[1:]).read_text(encoding="utf-8-sig").split("\n")
        except (OSError, UnicodeError) as error:
            raise UsageError(f"--also {argument}: {getattr(error, 'strerror', error)}") from None
        yield from filter(None, map(str.strip, lines))


def _policy(root: Path, file: Path | None, numbers: Mapping[str, str | None]) -> Policy:
    policy = Policy()
    name = str(file or config_path(root))
    if file or (root / name).exists():
        try:
            with (file or root / name).open("rb") as stream:
                policy = parse_policy(stream.read(MAX_CONFIG_BYTES + 1), name)
        except OSError as error:
            raise UsageError(f"{name}: {error.strerror}") from None
    for key, typed in ((key, typed) for key, typed in numbers.items() if typed is not None):
        try:
            policy = Policy.model_validate({**policy.model_dump(), key: typed})
        except ValidationError:
            raise UsageError(
                f"--{key} {typed}: expected numbers from 1 to {MAX_COUNT}, as in 1,2,4,8"
            ) from None
    return policy


def _script(options: argparse.Namespace, root: Path, cwd: Path) -> Script:
    """One quoted word is a whole line. A placeholder stays one, although it is quoted here."""
    folder = os.path.relpath(cwd.resolve(), root)
    line = shlex.join(options.line) if options.line[1:] else options.line[0]
    start = f"cd {shlex.quote(folder)} && " * (folder != "." and options.line[0].split()[:1] != ["cd"])
    given = {"run": start + line, "steps": options.steps, "prepare": options.prepare, "axes": options.axes}
    given["resume"] = options.resume and start * (options.resume.split()[:1] != ["cd"]) + options.resume
    try:
        script = Script.model_validate({key: value for key, value in given.items() if value is not None})
    except ValidationError as invalid:
        error = invalid.errors()[0]
        what = f"--{error['loc'][0]}" if error["loc"][:1] not in ((), ("run",)) else "the launch line"
        raise UsageError(f"{what}: {error['msg'].removeprefix('Value error, ')}") from None
    file = Path(script.line.folder, script.line.file)
    if script.line.file and not script.prepare and not (root / file).exists():
        raise UsageError(f"the launch line: {file}: no such file")
    return script


def find_python(given: str | None, root: Path, env: Mapping[str, str]) -> Path:
    """Finds the project's interpreter. Links are kept, as resolving one would leave its environment."""
    if given:
        if not (named := named_python(given)):
            raise UsageError(f"--python {given}: no such interpreter")
        if not subprocess.run([named, "-V"], capture_output=True, input=b"").stdout.startswith(b"Python "):
            raise UsageError(f"--python {given}: not a Python 3 interpreter")
        return named
    return default_python(root, env)
