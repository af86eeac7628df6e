"""The real service reviews a pull request on a stand-in GitHub. Run it with `make demo`."""

import asyncio
import os
import shutil
import sys
import tempfile
import textwrap
from pathlib import Path

from bot.actions import workflow_text
from bot.sandbox.availability import why_unavailable
from bot.sandbox.settings import sandbox_settings
from tests.standin import StandIn, serving, wait_until
from tests.standin.actions import Actions
from tests.standin.repository import Pull, git
from tests.standin.reviews import ReviewComment
from tests.standin.runner import local_requirement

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
        (clone / ".github/workflows").mkdir()
        (clone / ".github/workflows/ranksweep.yml").write_text(workflow_text())
        git(clone, "init", "--quiet", "--initial-branch=main")
        commit(clone, (PROJECT / TEST_FILE).read_bytes())
        heading("Starting `ranksweep serve` and a stand-in GitHub. The devices are simulated on the CPU.")
        env = {"RANKSWEEP_REQUIREMENT": local_requirement(scratch), **sandbox_choice(scratch)}
        with StandIn(Path(scratch, "github")) as github, serving(github, env=env, paced=False) as service:
            try:
                faults = play(github, clone)
            except TimeoutError as error:
                faults = [str(error)]
            if faults:
                print(service.log.read_text(), "The demo went wrong:", *faults, sep="\n", file=sys.stderr)
    return 1 if faults else 0


def sandbox_choice(scratch: str) -> dict[str, str]:
    settings = sandbox_settings({"PATH": os.environ["PATH"], "RANKSWEEP_CACHE_DIR": f"{scratch}/cache"})
    if why := asyncio.run(why_unavailable(settings, sys.executable)):
        print(f"Here {why}")
        print("The demo's tests are its own, so it runs them with NO SANDBOX (RANKSWEEP_SANDBOX=off).")
        return {"RANKSWEEP_SANDBOX": "off"}
    print("The pull request's tests run in the sandbox.")
    return {}


def play(github: StandIn, clone: Path) -> list[str]:
    """Returns what did not go as it should."""
    repository = github.add_repository("acme/mixer", clone)

    heading("A pull request adds a test. It passes on its author's laptop, which has one device.")
    commit(clone, (clone / TEST_FILE).read_bytes() + NEW_TEST.encode(), show=True)
    pull = repository.open_pull()
    before, found = show_review(pull)

    (suggestion,) = wait_until(lambda: pull.review_comments, "the suggestion")
    offered = show_suggestion(suggestion)

    heading("The author applies the suggestion: the batch follows the number of devices.")
    commit(clone, suggestion.applied_to((clone / TEST_FILE).read_bytes()), show=True)
    pull.push()
    after, resolved = show_review(pull)
    wait_until(lambda: suggestion.suggested is None, "the suggestion to be resolved")
    settled = show_suggestion(suggestion)

    heading("A maintainer adds the label `run-multi-gpu`. No GPU is used: the runner's four are SIMULATED.")
    on_gpus, joined = show_gpu_lane(github, pull)

    expected = {
        "the first check did not fail": before == "failure",
        "the comment did not report the batch as indivisible": "indivisible" in found,
        "the suggested fix was not verified": "**Verified**" in offered,
        "the suggestion was not resolved": "**Resolved.**" in settled,
        "the second check is not green": after == "success",
        "the one comment was not edited to say so": len(pull.comments) == 1 and "Resolved" in resolved,
        "the GPU check is not green": on_gpus == "success",
        "the GPU result did not join the comment": "**CPU:" in joined and "(simulated GPUs)" in joined,
    }
    return [fault for fault, held in expected.items() if not held] + github.violations


def commit(clone: Path, tests: bytes, show: bool = False) -> None:
    (clone / TEST_FILE).write_bytes(tests)
    git(clone, "add", ".")
    git(clone, "-c", "user.name=Demo", "-c", "user.email=demo@example.invalid", "commit", "-qm", "Demo")
    if show:
        diff = git(clone, "diff", "--unified=1", "HEAD^")
        quote(diff[diff.index("+++") :])


def show_gpu_lane(github: StandIn, pull: Pull) -> tuple[str | None, str]:
    pull.label()
    run = github.part(Actions).wait_for_run()
    (check,) = pull.gpu_checks
    wait_until(lambda: check.title == "Waiting for a runner", "the check to follow the run")
    print(f"\nThe job got a slot in the pool, and the service dispatched `{run.title}`.")
    print(f"Check `{check.name}`: {check.title}. A stand-in runner now runs the workflow's own steps:\n")
    quote(run.execute({"RANKSWEEP_SIMULATED_GPUS": "4"}).log)
    return show_review(pull, gpu=True)


def show_review(pull: Pull, gpu: bool = False) -> tuple[str | None, str]:
    """Returns the check's conclusion and the comment."""
    check = pull.wait_for_check(gpu=gpu)
    print(f"\nCheck `{check.name}` on {pull.head[:7]}: {str(check.conclusion).upper()}. {check.title}")
    for mark in check.annotations:
        print(f"Annotation at {mark['path']}:{mark['start_line']}: {mark['title']}")
    for comment in pull.comments:
        print(f"\nComment by {comment.author}{', edited' if comment.edits else ''}:\n")
        quote(comment.body.partition("\n")[2])
    if not pull.comments:
        quote(check.summary)
    return check.conclusion, "".join(comment.body for comment in pull.comments)


def show_suggestion(comment: ReviewComment) -> str:
    print(f"\nReview comment at {comment.path}:{comment.last}{', edited' if comment.edits else ''}:\n")
    quote(comment.body.partition("\n")[2])
    return str(comment.body)


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def quote(text: str) -> None:
    print(textwrap.indent(text.strip("\n"), "  | ", lambda _: True), flush=True)


if __name__ == "__main__":
    sys.exit(main())
