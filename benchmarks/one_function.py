"""The review of a change to one function of a large project, beside one plain run of all its tests.

    python -m benchmarks.one_function CHECKOUT FILE FUNCTION --python PATH [--tests FOLDER]

It puts a statement at the start of the function, checks that change with an empty cache, and takes it back.
The plain run is stopped once it has taken ten times as long as the check. Exits with 1 if it ends sooner.
"""

import argparse
import ast
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.selection import check, compile_ranksweep
from bot.analysis.syntax import Def, nodes_of

TARGET = 10


def edited(source: str, name: str) -> str:
    function = next(each for each in nodes_of(Def, ast.parse(source)) if each.name == name)
    first, lines = function.body[bool(ast.get_docstring(function))], source.splitlines(keepends=True)
    lines.insert(first.lineno - 1, " " * first.col_offset + "assert __name__\n")
    return "".join(lines)


def plain_run(root: Path, python: Path, tests: str, limit: float) -> tuple[float, str]:
    """Gives the seconds that it ran, and the last of its output."""
    command = [python, "-m", "pytest", "-p", "no:cacheprovider", "--continue-on-collection-errors", tests]
    env = {**os.environ, "PYTHONPATH": str(root / "src")}
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=root, env=env, stdout=subprocess.PIPE, start_new_session=True) as run:
        with suppress(subprocess.TimeoutExpired):
            run.communicate(timeout=limit)
        seconds = time.perf_counter() - start
        with suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGKILL)
        lines = run.communicate()[0].decode(errors="replace").splitlines()
    told = [each for each in lines if each.startswith("collect")][-1:] + [e for e in lines if "%]" in e][-1:]
    return seconds, "; ".join(each[-60:] for each in told)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("file")
    parser.add_argument("function")
    parser.add_argument("--python", type=Path, required=True)
    parser.add_argument("--tests", default="tests")
    options = parser.parse_args()
    root, python = options.checkout.absolute(), options.python.absolute()
    compile_ranksweep()
    before = (file := root / options.file).read_bytes()
    try:
        file.write_text(edited(before.decode(), options.function))
        cost, text = check(root, "--base", "HEAD", "--python", str(python), cache="off")
    finally:
        file.write_bytes(before)
    report = json.loads(text)
    print(f"check: {cost.seconds:.1f} s, {report['verdict']}, {len(report['tests'])} tests", flush=True)
    if not report["tests"] or report["verdict"] == "could-not-check":
        sys.exit(f"the check ran nothing: {report['unchecked']}")
    seconds, output = plain_run(root, python, options.tests, TARGET * cost.seconds)
    print(f"plain run: {seconds:.0f} s, {seconds / cost.seconds:.1f} times as long ({output})")
    return int(seconds < TARGET * cost.seconds)


if __name__ == "__main__":
    sys.exit(main())
