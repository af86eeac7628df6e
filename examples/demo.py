"""The real service reviews a pull request on a stand-in GitHub. Run it with `make demo`."""

import shutil
import sys
import tempfile
import textwrap
from pathlib import Path

from tests.standin import StandIn, serving
from tests.standin.repository import Pull, git

PROJECT = Path(__file__).with_name("mixer")
TEST_FILE = "tests/test_mixer.py"
NEW_TEST = """

def test_rows_sum_to_one():
    x = make_batch(batch=1)
    assert (mix(x).sum(axis=1) == 1).all()
"""


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        clone = Path(scratch, "mixer")
        shutil.copytree(PROJECT, clone, ignore=shutil.ignore_patterns("__pycache__", ".pytest_cache"))
        git(clone, "init", "--quiet", "--initial-branch=main")
        commit(clone, "")
        heading("Starting `ranksweep serve` and a stand-in GitHub. The devices are simulated on the CPU.")
        with StandIn(Path(scratch, "github")) as github, serving(github, sys.executable) as service:
            try:
                faults = play(github, clone)
            except TimeoutError as error:
                faults = [str(error)]
            if faults:
                print(service.log.read_text(), "The demo went wrong:", *faults, sep="\n", file=sys.stderr)
    return 1 if faults else 0


def play(github: StandIn, clone: Path) -> list[str]:
    """Returns what did not go as it should."""
    repository = github.add_repository("acme/mixer", clone)

    heading("A pull request adds a test. It passes on its author's laptop, which has one device.")
    commit(clone, NEW_TEST, show=True)
    pull = repository.open_pull()
    before, found = show_review(pull)

    heading("The author pushes a fix: the batch follows the number of devices.")
    commit(clone, NEW_TEST.replace("batch=1", ""), show=True)
    pull.push()
    after, resolved = show_review(pull)

    expected = {
        "the first check did not fail": before == "failure",
        "the comment did not report the batch as indivisible": "indivisible" in found,
        "the second check is not green": after == "success",
        "the one comment was not edited to say so": len(pull.comments) == 1 and "Resolved" in resolved,
    }
    return [fault for fault, held in expected.items() if not held] + github.violations


def commit(clone: Path, added_test: str, show: bool = False) -> None:
    (clone / TEST_FILE).write_text((PROJECT / TEST_FILE).read_text() + added_test)
    git(clone, "add", ".")
    git(clone, "-c", "user.name=Demo", "-c", "user.email=demo@example.invalid", "commit", "-qm", "Demo")
    if show:
        diff = git(clone, "diff", "--unified=1", "HEAD^")
        quote(diff[diff.index("+++") :])


def show_review(pull: Pull) -> tuple[str | None, str]:
    """Returns the check's conclusion and the comment."""
    check = pull.wait_for_check()
    print(f"\nCheck `{check.name}` on {pull.head[:7]}: {str(check.conclusion).upper()}. {check.title}")
    for mark in check.annotations:
        print(f"Annotation at {mark['path']}:{mark['start_line']}: {mark['title']}")
    for comment in pull.comments:
        print(f"\nComment by {comment.author}{', edited' if comment.edits else ''}:\n")
        quote(comment.body.partition("\n")[2])
    if not pull.comments:
        quote(check.summary)
    return check.conclusion, "".join(comment.body for comment in pull.comments)


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def quote(text: str) -> None:
    print(textwrap.indent(text.strip("\n"), "  | ", lambda _: True), flush=True)


if __name__ == "__main__":
    sys.exit(main())
