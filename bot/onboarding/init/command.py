"""Delivers the files, into the working tree or as a pull request. Each function yields lines to print."""

import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

from bot.analysis.git import find_root
from bot.model import UsageError
from bot.onboarding import api
from bot.onboarding.init import remote
from bot.onboarding.init.plan import FileAction, PlannedFile, plan, write
from bot.sandbox.network import read_network
from bot.service.settings import GITHUB, GITHUB_URL, Environment


def write_files(folder: Path, forced: Collection[str], env: Environment) -> Iterator[str]:
    root = find_root(folder)
    enterprise_server = remote.is_on_enterprise_server(root, env)
    planned = plan(root, forced, enterprise_server)
    if enterprise_server:
        yield f"For GitHub Enterprise Server. If that is wrong, set {GITHUB_URL}={GITHUB}."
    for file in planned.changes:
        write(root, file)
    yield from map(_line, planned.files)
    if planned.changes:
        yield "Read what was written, and commit it to the default branch."
    if planned.changes and planned.policy.gpu.pools:
        yield f"GPU runs also need the label `{planned.policy.gpu.label}`; add it under Issues, Labels."


def open_pull_request(folder: Path, name: str, forced: Collection[str], env: Environment) -> Iterator[str]:
    """Proposes the files for the default branch as GitHub has it. The working tree is not touched."""
    with read_network(env).exported():
        yield from _propose(folder, name, forced, env)


def _propose(folder: Path, name: str, forced: Collection[str], env: Environment) -> Iterator[str]:
    github, token = remote.configured_host(env), remote.user_token(env)
    name = api.repository_name(name) if name else remote.origin(folder, github)
    try:
        repository = remote.open_repository(github, name, token)
        with tempfile.TemporaryDirectory() as checkout:
            tip = remote.clone(github, repository.full_name, token, Path(checkout))
            planned = plan(Path(checkout), forced, not github.is_hosted, remote.runner_labels(repository))
        yield from map(_line, planned.files)
        yield remote.propose(repository, tip, planned.changes) if planned.changes else "Nothing to propose."
    except api.FAILURES as error:
        raise UsageError(f"{api.describe(error)}. It is safe to run this again.") from None
    yield remote.ensure_label(repository, planned.policy.gpu.label)


def _line(file: PlannedFile) -> str:
    advice = f" (it differs; `--force {file.role}` replaces it)" if file.action is FileAction.KEPT else ""
    return f"{file.action:<10}{file.path}{advice}"
