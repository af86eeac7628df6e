"""Issues, and the log of who labelled a pull request."""

from dataclasses import dataclass

from tests.standin import shapes
from tests.standin.api import Listing, _comment_body, _one, _pull, operation
from tests.standin.reviews import BOT

# Issues and pull requests share their numbers, and no test has this many pull requests.
_FIRST_NUMBER = 9001


@dataclass
class Issue:
    number: int
    title: str
    body: str
    author: str = BOT
    state: str = "open"


def _shape(issue):
    return {**shapes.issue(issue.number, issue.title, issue.state, issue.author), "body": issue.body}


@operation("GET", "/repos/{owner}/{repo}/issues", "issues")
def list_issues(call):
    state, creator = call.query.get("state", "open"), call.query.get("creator")
    found = (each for each in call.repository.issues if state in ("all", each.state))
    return Listing([_shape(each) for each in found if creator in (None, each.author)][::-1])


@operation("POST", "/repos/{owner}/{repo}/issues", "issues", status=201)
def create_issue(call):
    issues = call.repository.issues
    issues.append(Issue(_FIRST_NUMBER + len(issues), call.body["title"], _comment_body(call)))
    return _shape(issues[-1])


@operation("PATCH", "/repos/{owner}/{repo}/issues/{issue_number}", "issues")
def update_issue(call):
    issue = _one(each for each in call.repository.issues if str(each.number) == call.path["issue_number"])
    issue.title, issue.body = call.body["title"], _comment_body(call)
    issue.state = call.body.get("state", issue.state)
    return _shape(issue)


@operation("GET", "/repos/{owner}/{repo}/issues/{issue_number}/events", "pull_requests")
def list_issue_events(call):
    filler = {"id": 1, "node_id": "E", "url": shapes.SOMEWHERE, "created_at": shapes.WHEN}
    filler |= dict.fromkeys(("commit_id", "commit_url", "performed_via_github_app"))
    return Listing(
        [
            {
                **filler,
                "event": "labeled",
                "actor": shapes.user(by),
                "label": {"name": name, "color": "ededed"},
            }
            for name, by in _pull(call, "issue_number").labelings
        ]
    )
