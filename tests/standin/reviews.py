"""Reviews and their threads. The description says nothing of which lines take a comment, nor of GraphQL."""

import re
import subprocess
from dataclasses import dataclass

from aiohttp import web
from markdown_it import MarkdownIt

from tests.standin import shapes
from tests.standin.api import Listing, Refusal, _comment_body, _one, _pull, _require, operation, page
from tests.standin.repository import git

BOT = "ranksweep[bot]"
_HUNK = re.compile(r"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)


@dataclass(eq=False)
class ReviewComment:
    """It opens a thread, on the lines from `first` to `last` of `commit`."""

    id: int
    pull: object
    commit: str
    path: str
    first: int
    last: int
    body: str
    author: str = BOT
    edits: int = 0
    resolved: bool = False

    @property
    def lines_now(self):
        """None if it is outdated."""
        first, last = self.first, self.last
        if self.commit != self.pull.head:
            for start, old, _, new in _hunks(
                _diff(self.pull, "-U0", self.commit, self.pull.head, "--", self.path)
            ):
                # An insertion comes after its `start`.
                if start + (not old) <= self.last and start + max(old - 1, 0) >= self.first:
                    return None
                if start < self.first:
                    first, last = first + new - old, last + new - old
        return first, last

    @property
    def suggested(self):
        """The text of its suggestion block, as a Markdown parser finds it, or None."""
        blocks = [token.content for token in MarkdownIt().parse(self.body) if token.info == "suggestion"]
        assert len(blocks) <= 1
        return blocks[0] if blocks else None

    def applied_to(self, content):
        """The file's bytes after the button is pressed."""
        lines, (first, last) = content.splitlines(keepends=True), self.lines_now
        ending = b"\r\n" if lines[0].endswith(b"\r\n") else b"\n"
        lines[first - 1 : last] = [self.suggested.encode().replace(b"\n", ending)]
        return b"".join(lines)


def _diff(pull, *args):
    command = ["git", "--literal-pathspecs", "diff", "--no-ext-diff", "--no-color", *args]
    return subprocess.check_output(command, cwd=pull.repository.folder).decode(errors="replace")


def _hunks(patch):
    return [[int(number or 1) for number in header] for header in _HUNK.findall(patch)]


def _patch(pull, path, commit):
    diff = _diff(pull, "-U3", f"{pull.base_sha}...{commit}", "--", path)
    return diff[start.start() :].removesuffix("\n") if (start := _HUNK.search(diff)) else ""


@operation("GET", "/repos/{owner}/{repo}/pulls/{pull_number}/files", "pull_requests")
def list_changed_files(call):
    pull = _pull(call, "pull_number")
    names = git(call.repository.folder, "diff", "--name-only", "-z", f"{pull.base_sha}...{pull.head}")
    paths = names.split("\0")[:-1][:3000]
    # Each patch costs a process, and GitHub leaves some out too.
    patches = {path: _patch(pull, path, pull.head) for path in paths[:20]}
    return Listing([shapes.changed_file(path, patches.get(path)) for path in paths])


@operation("POST", "/repos/{owner}/{repo}/pulls/{pull_number}/reviews", "pull_requests")
def create_review(call):
    pull = _pull(call, "pull_number")
    if pull.locked:
        raise Refusal(403, "The conversation is locked")
    _require(call.body.get("event") == "COMMENT", "Without an event a review stays a draft")
    body, commit = _comment_body(call), call.body.get("commit_id", pull.head)
    # One that is refused fails them all.
    comments = [_placed(call, pull, commit, draft) for draft in call.body.get("comments", ())]
    pull.reviews.append(body)
    pull.review_comments += comments
    return shapes.review(call.github.next_id(), BOT, body, commit)


def _placed(call, pull, commit, draft):
    last = draft["line"]
    first, ranged = draft.get("start_line", last), "start_line" in draft
    _require(0 < len(draft["body"].encode()) <= 65_536, "The body is blank or too long")
    _require(draft["side"] == "RIGHT" == draft.get("start_side", "" if ranged else "RIGHT"), "Wrong side")
    _require(first < last or not ranged, "The start line must precede the end line")
    hunks = _hunks(_patch(pull, draft["path"], commit))
    inside = any(start <= first and last < start + size for _, _, start, size in hunks)
    _require(inside, "The lines must be part of the same hunk of the diff")
    return ReviewComment(call.github.next_id(), pull, commit, draft["path"], first, last, draft["body"])


@operation("GET", "/repos/{owner}/{repo}/pulls/{pull_number}/comments", "pull_requests")
def list_review_comments(call):
    return Listing([shapes.review_comment(each) for each in _pull(call, "pull_number").review_comments])


@operation("PATCH", "/repos/{owner}/{repo}/pulls/comments/{comment_id}", "pull_requests")
def update_review_comment(call):
    comment = _review_comment(call)
    comment.body = _comment_body(call)
    comment.edits += 1
    return shapes.review_comment(comment)


@operation("DELETE", "/repos/{owner}/{repo}/pulls/comments/{comment_id}", "pull_requests", status=204)
def delete_review_comment(call):
    comment = _review_comment(call)
    comment.pull.review_comments.remove(comment)
    return web.Response(status=204)


def _all_comments(repository):
    return [each for pull in list(repository.pulls.values()) for each in pull.review_comments]


def _review_comment(call):
    return _one(each for each in _all_comments(call.repository) if str(each.id) == call.path["comment_id"])


@page("POST", "/api/graphql")
async def graphql(github, request):
    """Knows the App's two operations by their fields. A refusal is a 200 with `errors`."""
    asked = await request.json()
    given, writing = asked["variables"], "resolveReviewThread(" in asked["query"]
    github.calls.append("resolve_thread" if writing else "list_threads")
    if writing:
        comments = (each for home in list(github.repositories.values()) for each in _all_comments(home))
        comment = next(each for each in comments if f"T_{each.id}" == given["thread"])
        repository = comment.pull.repository
    else:
        repository = github.repositories[f"{given['owner']}/{given['name']}"]
    token = request.headers["Authorization"].partition(" ")[2]
    if refusal := github.auth.refusal(token, repository, "contents" if writing else "pull_requests", writing):
        return web.json_response({"data": None, "errors": [{"type": "FORBIDDEN", "message": refusal[1]}]})
    if writing:
        comment.resolved = True
        return web.json_response({"data": {"resolveReviewThread": {"thread": {"id": given["thread"]}}}})
    comments, start = repository.pulls[given["pull"]].review_comments, int(given["after"] or 0)
    threads = {
        "pageInfo": {"hasNextPage": len(comments) > start + 100, "endCursor": str(start + 100)},
        "nodes": [
            {
                "id": f"T_{each.id}",
                "isResolved": each.resolved,
                "comments": {"nodes": [{"id": f"N_{each.id}"}]},
            }
            for each in comments[start : start + 100]
        ],
    }
    return web.json_response({"data": {"repository": {"pullRequest": {"reviewThreads": threads}}}})
