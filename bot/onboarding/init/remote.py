"""Proposes the files as a pull request, with the user's token: the App may not write files.

Each step looks before it creates, so a run that broke off can be repeated.
"""

import hashlib
import os
import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from github import Auth, Github, GithubException, InputGitTreeElement
from github.PullRequest import PullRequest
from github.Repository import Repository

from bot.analysis.git import git_line
from bot.model import UsageError
from bot.onboarding import api
from bot.onboarding.addresses import GitHubHost, github_host
from bot.onboarding.init.plan import PlannedFile
from bot.onboarding.init.pools import Labels
from bot.sandbox.git import authorisation, config_variables
from bot.service.settings import API_URL, GITHUB, GITHUB_URL, Environment

_BRANCHES = "ranksweep/init-"
_TITLE = "Set up ranksweep"
_PURPOSE = {
    "config": "the settings. The service reads them from the base branch, so they count once this is merged.",
    "workflow": "the job that the service starts on your runners. It gets no secrets, and no push starts it.",
}


def user_token(env: Environment) -> str:
    token = env.get("GITHUB_TOKEN", "").strip() or env.get("GH_TOKEN", "").strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise UsageError("--pull-request needs your own token: export GITHUB_TOKEN=$(gh auth token)")
    return token


def configured_host(env: Environment) -> GitHubHost:
    api_url = env.get(API_URL, "")
    try:
        return github_host(env.get(GITHUB_URL) or api_url or GITHUB, api_url)
    except ValueError as error:
        raise UsageError(f"{GITHUB_URL}: {error}") from None


def is_on_enterprise_server(folder: Path, env: Environment) -> bool:
    """Goes by the variables, or else by `origin`, whose host may be an alias like `github.com-work`."""
    if env.get(GITHUB_URL) or env.get(API_URL):
        return not configured_host(env).is_hosted
    url = git_line(folder, "remote", "get-url", "origin") or ""
    host = re.match(r"(?:\w+://)?(?:[^@/]+@)?([\w-]+(?:\.[\w-]+)+)(?::|(?=/.+/))", url.lower())
    return bool(host and not re.search(r"(^|\.)github\.com(-|$)|\.ghe\.com$", host[1]))


def origin(folder: Path, github: GitHubHost) -> str:
    url = git_line(folder, "remote", "get-url", "origin") or ""
    # Accept only the configured host, or the token would go wherever the clone came from.
    host = re.escape(github.web_url.partition("://")[2])
    if not re.match(rf"(\w+://)?([^@/]+@)?{host}[:/]", url, re.IGNORECASE):
        raise UsageError(
            f"there is no remote `origin` on {github.web_url} here. Name the repository as OWNER/REPO and, "
            f"for Enterprise Server, set {GITHUB_URL}."
        )
    return api.repository_name(url)


def open_repository(github: GitHubHost, name: str, token: str) -> Repository:
    client = Github(auth=Auth.Token(token), **api.options(github.api_url))
    repository = api.unless_missing(lambda: client.get_repo(name))
    if repository is None:
        raise UsageError(f"{github.web_url} has no repository {name} that your token can see")
    return repository


def runner_labels(repository: Repository) -> list[Labels]:
    """The labels of the repository's runners. Empty unless the user is an administrator."""
    with suppress(GithubException):
        return [runner.labels for runner in api.runners(repository.get_self_hosted_runners())]
    return []


def clone(github: GitHubHost, name: str, token: str, folder: Path) -> str:
    """Checks out the tip of the default branch, and returns that commit."""
    url = f"{github.web_url}/{name}.git"
    quiet = {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"}
    env = {**os.environ, **quiet, **config_variables(authorisation(url, token))}
    command = ["git", "clone", "--quiet", "--depth=1", url, str(folder)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise UsageError(f"{url} could not be read: {done.stderr.strip()}")
    tip = git_line(folder, "rev-parse", "--verify", "--quiet", "HEAD")
    if tip is None:
        raise UsageError(f"{name} is empty, so there is no branch to open a pull request against")
    return tip


def propose(repository: Repository, tip: str, files: Sequence[PlannedFile]) -> str:
    """Opens the pull request unless one is open, and returns a line for the user."""
    # The branch is named after its content, so none is ever moved and nobody's edits are lost.
    digest = hashlib.sha256(repr([(file.path, file.text) for file in files]).encode()).hexdigest()
    branch = _BRANCHES + digest[:8]
    if earlier := _open_pull(repository):
        advice = "" if earlier.head.ref == branch else " It has other files; close it to get a new one."
        return f"Already open: {earlier.html_url}{advice}"
    if api.unless_missing(lambda: repository.get_git_ref(f"heads/{branch}")) is None:
        repository.create_git_ref(f"refs/heads/{branch}", _commit(repository, tip, files))
    body = "Written by `ranksweep init`.\n\n" + "".join(f"- `{f.path}`: {_PURPOSE[f.role]}\n" for f in files)
    pull = repository.create_pull(repository.default_branch, branch, title=_TITLE, body=body)
    return f"Opened {pull.html_url}"


def ensure_label(repository: Repository, name: str) -> str:
    try:
        if api.unless_missing(lambda: repository.get_label(name)):
            return f"The label `{name}` exists."
        repository.create_label(name, "76b900", "Runs ranksweep on GPUs for the current commit")
    except api.FAILURES as error:
        return f"The label `{name}` was not created ({api.describe(error)}). Add it under Issues, Labels."
    return f"Created the label `{name}`."


def _open_pull(repository: Repository) -> PullRequest | None:
    for pull in repository.get_pulls(state="open"):
        # Anyone can give a fork's branch such a name.
        if pull.head.ref.startswith(_BRANCHES) and pull.head.repo and pull.head.repo.id == repository.id:
            return pull
    return None


def _commit(repository: Repository, tip: str, files: Sequence[PlannedFile]) -> str:
    parent = repository.get_git_commit(tip)
    entries = [InputGitTreeElement(file.path, "100644", "blob", content=file.text) for file in files]
    try:
        tree = repository.create_git_tree(entries, parent.tree)
    except GithubException as error:
        if error.status not in (403, 404):
            raise
        raise UsageError(
            f"{api.describe(error)}. The token must be able to write contents, workflows and pull requests; "
            "a classic one needs the scopes `repo` and `workflow` (gh auth refresh -s workflow)."
        ) from None
    return repository.create_git_commit(_TITLE, tree, [parent]).sha
