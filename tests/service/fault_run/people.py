"""What people do to pull requests, and what each pull request must show in the end."""

import itertools
import re

from bot.github.comments import MARKER
from bot.model import Report
from tests.conftest import Repo
from tests.projects import LOSSY
from tests.service.canned import FINDING, reporting
from tests.service.projects import CONFIG
from tests.standin.repository import MAINTAINER

OUTSIDER = "outsider"
_GIVEN_UP = re.compile(r"gave up after \d+ tries; press Re-run .* the worker died")
# The flaw is one that a rule finds and no test reaches, so a real review of it takes no sweep.
CANNED = Report(verdict="failed", findings=[FINDING.model_copy(update={"path": "share.py"})])


def _findings_marked(run):
    """A real review also puts a notice on the flawed function, as no test runs it."""
    return sum(mark["annotation_level"] != "notice" for mark in run.annotations)


class People:
    def __init__(self, github, random, pulls):
        self._random, self._most, self._serial = random, pulls, itertools.count()
        self._clone = Repo(github.folder / "clone")
        self._base = self._clone.commit({CONFIG: "fail_on: [error, warning]\n"})
        self._sound = self._clone.commit({"README.md": "Words.\n"})
        self._flawed = self._clone.commit({"share.py": LOSSY, **reporting(CANNED)})
        self._repositories = [
            github.add_repository(f"acme/r{n}", self._clone.root, self._base) for n in range(3)
        ]
        self._repositories[-1].installation += 1
        self.pulls, self.commands = [], []
        self._with_flaw, self._approvals = set(), []

    def act(self, progress):
        """Sends one delivery. Pull requests open throughout, and only the newest few are worked on."""
        if len(self.pulls) < min(1 + progress * self._most * 1.1, self._most):
            return self._open()
        pull = self._random.choice(self.pulls[-5:])
        if pull.state == "closed":
            return pull.reopen()
        if pull.draft:
            return pull.mark_ready()
        deeds = {
            lambda: pull.push(self._commit()): 5,
            lambda: pull.label(f"topic-{next(self._serial)}"): 6,
            lambda: self._say(pull, "/ranksweep rerun"): 1,
            pull.rerun_all: 1,
            pull.close: 1,
            pull.convert_to_draft: 1,
            lambda: self._approve(pull): 4 * (pull.author == OUTSIDER),
        }
        return self._random.choices(list(deeds), list(deeds.values()))[0]()

    def rerun_given_up(self):
        """Presses Re-run where a check asks for it because its review has lost its worker five times."""
        open_ = (pull for pull in self.pulls if pull.state != "closed" and not pull.draft)
        due = [pull for pull in open_ for run in pull.checks[-1:] if _GIVEN_UP.search(run.summary or "")]
        for pull in due:
            pull.rerun_all()
        return len(due)

    def problems(self):
        for repository in self._repositories:
            for run in repository.checks:
                if run.status != "completed":
                    yield f"{repository.name}: check {run.external_id} is left {run.status}"
        for pull in self.pulls:
            yield from (
                f"{pull.repository.name}#{pull.number}: {problem}" for problem in self._problems(pull)
            )
        yield from (f"{each} has not one reaction" for each in self.commands if len(each.reactions) != 1)

    def _problems(self, pull):
        comments = [comment.body for comment in pull.comments if comment.body.startswith(MARKER)]
        # Not only in the end: a second one that was deleted has notified everyone.
        if (posted := sum(comment.body.startswith(MARKER) for comment in pull.comments + pull.deleted)) > 1:
            yield f"{posted} comments"
        if pull.state == "closed" or pull.draft:
            return
        flawed = pull.head in self._with_flaw
        right = ("failure", 1) if flawed else ("success", 0)
        # One that arrives while the pull request is closed is refused.
        approved = any(head == pull.head and "+1" in comment.reactions for head, comment in self._approvals)
        if pull.author == OUTSIDER and not approved:
            right = ("action_required", right[1])
        if any(len({str(mark) for mark in run.annotations}) < len(run.annotations) for run in pull.checks):
            yield "an annotation is repeated"
        if [(run.conclusion, _findings_marked(run)) for run in pull.checks[-1:]] != [right]:
            yield f"wanted {right}, and the checks are {[(run.conclusion, run.title) for run in pull.checks]}"
        if flawed and not comments:
            yield "no comment"
        if comments and (pull.head[:7] not in comments[0] or flawed != ("share.py" in comments[0])):
            yield f"the comment is not about {pull.head[:7]}: {comments[0]}"

    def _open(self):
        author = self._random.choice([MAINTAINER, MAINTAINER, OUTSIDER])
        fork = author == OUTSIDER or self._random.random() < 0.3
        # One repository has most of the traffic.
        (repository,) = self._random.choices(self._repositories, [4, 1, 1])
        self.pulls.append(repository.open_pull(self._commit(), author, fork=fork))

    def _say(self, pull, words):
        self.commands.append(pull.say(words))

    def _approve(self, pull):
        self._say(pull, f"/ranksweep approve {pull.head}")
        self._approvals.append((pull.head, self.commands[-1]))

    def _commit(self):
        like = self._random.choice([self._sound, self._flawed])
        head = self._clone.git(
            "commit-tree", f"{like}^{{tree}}", "-p", self._base, "-m", str(next(self._serial))
        )
        if like == self._flawed:
            self._with_flaw.add(head)
        return head
