"""Checks that a runner would take each job that a repository's config asks for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from github.GithubObject import NonCompletableGithubObject
from github.PaginatedList import PaginatedList
from github.Repository import Repository
from github.SelfHostedActionsRunner import SelfHostedActionsRunner

from bot.model import Frozen
from bot.onboarding import api
from bot.onboarding.doctor.result import Diagnosis, failed, not_checked, ok
from bot.onboarding.workflow import workflow_path
from bot.policy import ExecutorKind, Policy
from bot.policy.gpu import Pool, which_runners

_OWN, _SHARED = "administration", "organization_self_hosted_runners"


class _RunnerGroup(Frozen):
    id: int
    name: str
    allows_public_repositories: bool
    restricted_to_workflows: bool = False
    selected_workflows: tuple[str, ...] = ()


class _Listed(NonCompletableGithubObject):
    """An item that PyGithub has no class for."""

    def _initAttributes(self) -> None:
        self.fields: dict[str, Any] = {}

    def _useAttributes(self, attributes: dict[str, Any]) -> None:
        self.fields = attributes


@dataclass(frozen=True)
class _Runners:
    members: Sequence[api.SelfHostedRunner]
    # None for the repository's own.
    group: str | None = None
    # Why they take no job of ours, if they do not.
    closed: str = ""

    def fitting(self, pool: Pool) -> list[api.SelfHostedRunner]:
        wanted = set(map(str.lower, pool.runs_on))
        is_meant = not pool.group or pool.group.lower() == (self.group or "").lower()
        return [each for each in self.members if is_meant and wanted <= set(map(str.lower, each.labels))]


def check_runners(repository: Repository, policy: Policy, permissions: Mapping[str, str]) -> Diagnosis:
    is_default = policy.labels == Policy().labels
    if policy.executor is ExecutorKind.ACTIONS and is_default and api.is_enterprise_server(repository):
        return failed(
            f"Enterprise Server has no `{policy.runs_on[0]}` of its own",
            "Set `runs_on` to your runners' labels. Ignore this if yours have that one.",
        )
    if not policy.gpu.pools:
        return ok("not needed: the config has no GPU pools")
    needed = [_OWN, *([_SHARED] if repository.owner.type == "Organization" else [])]
    seen = [_Runners(api.runners(repository.get_self_hosted_runners()))] if _OWN in permissions else []
    if _SHARED in needed and _SHARED in permissions:
        seen += _of_organisation(repository, policy)
    problems = [f"pool {pool.name}: {why}" for pool in policy.gpu.pools if (why := _why_idle(pool, seen))]
    if not problems:
        return ok("every pool has a runner online")
    is_shut_out = any(each.closed and each.fitting(pool) for each in seen for pool in policy.gpu.pools)
    if is_shut_out:
        return failed(
            "; ".join(problems), "Change that in the organisation's Settings, Actions, Runner groups."
        )
    if lacking := [name for name in needed if name not in permissions]:
        remedy = f"To have them checked, grant the App read access to {' and '.join(lacking)}."
        if _SHARED in lacking and not repository.private:
            remedy += " By default a runner group admits no public repository."
        return not_checked("listing runners takes an optional permission", remedy)
    return failed(
        "; ".join(problems), "Start a runner, or correct `runs_on`. Ignore this if yours start on demand."
    )


def _why_idle(pool: Pool, seen: Sequence[_Runners]) -> str:
    usable = [runner for each in seen if not each.closed for runner in each.fitting(pool)]
    if usable:
        return "" if any(runner.online for runner in usable) else "its runners are offline"
    closed = (f"the runner group {each.group} {each.closed}" for each in seen if each.fitting(pool))
    return next(closed, f"there is no runner {which_runners(pool.runs_on, pool.group)}")


def _of_organisation(repository: Repository, policy: Policy) -> Iterator[_Runners]:
    url, requester = f"/orgs/{repository.owner.login}/actions/runner-groups", repository.requester

    def groups(**query: str) -> list[_RunnerGroup]:
        listed = PaginatedList(_Listed, requester, url, query, list_item="runner_groups")
        return [_RunnerGroup.model_validate(each.fields) for each in listed]

    visible = {group.id for group in groups(visible_to_repository=repository.name)}
    ours = f"{repository.full_name}/{workflow_path(policy)}@".lower()
    for group in groups():
        is_selected = any(each.lower().startswith(ours) for each in group.selected_workflows)
        reasons = {
            "admits no public repository": not (repository.private or group.allows_public_repositories),
            "does not admit this repository": group.id not in visible,
            "admits only other workflows": group.restricted_to_workflows and not is_selected,
        }
        members = PaginatedList(
            SelfHostedActionsRunner, requester, f"{url}/{group.id}/runners", None, list_item="runners"
        )
        yield _Runners(api.runners(members), group.name, next(filter(reasons.get, reasons), ""))
