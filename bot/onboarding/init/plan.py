"""Decides which of the config and the workflow to write, given what the checkout has."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from bot.actions import workflow_text
from bot.analysis.codebase import Codebase, Unreadable
from bot.model import UsageError
from bot.onboarding.init.config_text import config_text
from bot.onboarding.init.pools import Labels
from bot.onboarding.init.project import inspect_project
from bot.onboarding.workflow import same_text, workflow_path
from bot.policy import Policy, config_path, parse_policy


class FileAction(StrEnum):
    NEW = "new"
    REPLACED = "replaced"
    SAME = "unchanged"
    KEPT = "kept"


@dataclass(frozen=True)
class PlannedFile:
    # What `--force` calls it.
    role: str
    path: str
    text: str
    action: FileAction


@dataclass(frozen=True)
class InitPlan:
    files: tuple[PlannedFile, ...]
    # The config as it will be afterwards.
    policy: Policy

    @property
    def changes(self) -> list[PlannedFile]:
        return [file for file in self.files if file.action in (FileAction.NEW, FileAction.REPLACED)]


def plan(
    root: Path, forced: Collection[str], enterprise_server: bool, runners: Iterable[Labels] = ()
) -> InitPlan:
    codebase = Codebase(root)
    text = config_text(inspect_project(codebase, runners), enterprise_server)
    config = _file(codebase, "config", config_path(root), text, forced)
    content = codebase.read(config.path) if config.action is FileAction.KEPT else config.text.encode()
    policy = parse_policy(content, config.path)
    workflow = _file(codebase, "workflow", workflow_path(policy), workflow_text(enterprise_server), forced)
    return InitPlan((config, workflow), policy)


def _file(codebase: Codebase, role: str, path: str, text: str, forced: Collection[str]) -> PlannedFile:
    place = codebase.root / path
    if not place.resolve().is_relative_to(codebase.root):
        raise UsageError(f"{path} leads out of the repository, through a link")
    if not place.exists():
        return PlannedFile(role, path, text, FileAction.NEW)
    try:
        same = same_text(codebase.read(path), text)
    except Unreadable as error:
        raise UsageError(f"{path} cannot be read: {error}") from None
    if_different = FileAction.REPLACED if role in forced else FileAction.KEPT
    return PlannedFile(role, path, text, FileAction.SAME if same else if_different)


def write(root: Path, file: PlannedFile) -> None:
    try:
        (root / file.path).parent.mkdir(parents=True, exist_ok=True)
        (root / file.path).write_text(file.text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{file.path} cannot be written: {error.strerror}") from None
