"""The repository on GitHub, as the user: the App may not write contents or workflows."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from github import Auth, Github, GithubException
from github.Repository import Repository

from bot.analysis.git import git_line
from bot.model import UsageError
from bot.onboarding import api, stored
from bot.onboarding.addresses import GITHUB_COM, Site, site
from bot.onboarding.init.pools import Labels
from bot.sandbox.git import authorisation, configured
from bot.service.settings import Environment


def user_token(env: Environment) -> str:
    token = env.get("GITHUB_TOKEN", "").strip() or env.get("GH_TOKEN", "").strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise UsageError("--pull-request needs your own token: export GITHUB_TOKEN=$(gh auth token)")
    return token


def configured_site(env: Environment) -> Site:
    api_url = env.get(stored.API_URL, "")
    try:
        return site(env.get(stored.GITHUB_URL) or api_url or GITHUB_COM, api_url)
    except ValueError as error:
        raise UsageError(f"{stored.GITHUB_URL}: {error}") from None


def origin(folder: Path, github: Site) -> str:
    url = git_line(folder, "remote", "get-url", "origin") or ""
    # Never the remote's own host: the token would go wherever a clone came from.
    host = re.escape(github.web_url.partition("://")[2])
    if not re.match(rf"(\w+://)?([^@/]+@)?{host}[:/]", url, re.IGNORECASE):
        raise UsageError(
            f"there is no remote `origin` on {github.web_url} here. Name the repository as OWNER/REPO and, "
            f"for Enterprise Server, set {stored.GITHUB_URL}."
        )
    return api.repository_name(url)


def open_repository(github: Site, name: str, token: str) -> Repository:
    client = Github(auth=Auth.Token(token), **api.options(github.api_url))
    repository = api.if_present(lambda: client.get_repo(name))
    if repository is None:
        raise UsageError(f"{github.web_url} has no repository {name} that your token can see")
    return repository


def runner_labels(repository: Repository) -> list[Labels]:
    """Only an administrator may list them."""
    with suppress(GithubException):
        return [runner.labels for runner in api.runners(repository.get_self_hosted_runners())]
    return []


def clone(github: Site, name: str, token: str, folder: Path) -> str:
    """Checks out the tip of the default branch, and names that commit."""
    url = f"{github.web_url}/{name}.git"
    quiet = {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1"}
    env = {**os.environ, **quiet, **configured(authorisation(url, token))}
    command = ["git", "clone", "--quiet", "--depth=1", url, str(folder)]
    done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise UsageError(f"{url} could not be read: {done.stderr.strip()}")
    tip = git_line(folder, "rev-parse", "--verify", "--quiet", "HEAD")
    if tip is None:
        raise UsageError(f"{name} is empty, so there is no branch to open a pull request against")
    return tip
