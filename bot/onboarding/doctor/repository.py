"""Checks one repository: its config and, for GPUs or `executor: actions`, its workflow and runners."""

from collections.abc import Mapping, Sequence

from github.PaginatedList import PaginatedList
from github.Repository import Repository
from github.SelfHostedActionsRunner import SelfHostedActionsRunner

from bot.actions import workflow_text
from bot.onboarding import api
from bot.onboarding.doctor.result import Diagnosis, failed, not_checked, ok, warning
from bot.onboarding.workflow import dispatch_inputs, same_text, workflow_path
from bot.policy import (
    CONFIG_PATH,
    CONFIG_PATHS,
    MAX_CONFIG_BYTES,
    ConfigError,
    ExecutorKind,
    Policy,
    parse_policy,
)
from bot.policy.gpu import Pool

_OWN, _SHARED = "administration", "organization_self_hosted_runners"
_NO_POOLS = ok("not needed: the config has no GPU pools")


def read_policy(repository: Repository) -> tuple[Policy | None, Diagnosis]:
    found = ((path, content) for path in CONFIG_PATHS if (content := _read(repository, path)) is not None)
    path, content = next(found, (CONFIG_PATH, None))
    try:
        policy = parse_policy(content or b"", path)
    except ConfigError as error:
        return None, failed(str(error), "Mend it in a pull request; until then every other review fails.")
    return policy, ok(f"no {CONFIG_PATH}, so the defaults hold" if content is None else f"{path} is valid")


def uses_workflow(policy: Policy) -> bool:
    return bool(policy.gpu.pools) or policy.executor is ExecutorKind.ACTIONS


def check_label(repository: Repository, policy: Policy) -> Diagnosis:
    label = policy.gpu.label
    if not policy.gpu.pools:
        return _NO_POOLS
    if api.unless_missing(lambda: repository.get_label(label).complete()):
        return ok(f"`{label}` exists")
    return failed(
        f"there is no label `{label}`", "Add it under Issues, Labels, or run `ranksweep init --pull-request`."
    )


def check_workflow(repository: Repository, policy: Policy) -> Diagnosis:
    if not uses_workflow(policy):
        return ok("not needed: the config has neither GPU pools nor `executor: actions`")
    path = workflow_path(policy)
    content = _read(repository, path)
    if content is None:
        return failed(
            f"{path} is not on {repository.default_branch}", "Run `ranksweep init`, and merge the file."
        )
    workflow = api.unless_missing(lambda: repository.get_workflow(policy.gpu.workflow).complete())
    if workflow is None:
        return failed(f"GitHub Actions does not know {path}", "Enable Actions in the repository's settings.")
    if workflow.state != "active":
        return failed(
            f"{path} is {workflow.state.replace('_', ' ')}", "Enable it on the repository's Actions tab."
        )
    if same_text(content, workflow_text()):
        return ok(f"{path} is enabled and current")
    renew = "Run `ranksweep init --force workflow`, and merge the file."
    if dispatch_inputs(content) != dispatch_inputs(workflow_text().encode()):
        return failed(f"{path} does not take the inputs that this version sends", renew)
    return warning(f"{path} differs from this version's", f"If that is no edit of yours: {renew}")


def check_runners(repository: Repository, policy: Policy, permissions: Mapping[str, str]) -> Diagnosis:
    if not policy.gpu.pools:
        return _NO_POOLS
    owner = repository.owner
    sources = {_OWN: repository.get_self_hosted_runners()}
    if owner.type == "Organization":
        # Build the list directly, which saves fetching the organisation.
        url = f"/orgs/{owner.login}/actions/runners"
        sources[_SHARED] = PaginatedList(
            SelfHostedActionsRunner, repository.requester, url, None, list_item="runners"
        )
    seen = [runner for name in sources if name in permissions for runner in api.runners(sources[name])]
    return _diagnose_runners(policy.gpu.pools, seen, [name for name in sources if name not in permissions])


def _diagnose_runners(
    pools: Sequence[Pool], runners: Sequence[api.SelfHostedRunner], lacking: Sequence[str]
) -> Diagnosis:
    """Checks that each pool has a runner online. `lacking` are missing permissions that hide runners."""
    problems = []
    for pool in pools:
        wanted = set(map(str.lower, pool.runs_on))
        fitting = [runner for runner in runners if wanted <= set(map(str.lower, runner.labels))]
        if not any(runner.online for runner in fitting):
            absent = f"no runner has the labels {', '.join(pool.runs_on)}"
            problems.append(f"pool {pool.name}: {'its runners are offline' if fitting else absent}")
    if not problems:
        return ok("every pool has a runner online")
    if lacking:
        remedy = f"To have them checked, grant the App read access to {' and '.join(lacking)}."
        return not_checked("listing runners takes an optional permission", remedy)
    return failed(
        "; ".join(problems), "Start a runner, or correct `runs_on`. Ignore this if yours start on demand."
    )


def _read(repository: Repository, path: str) -> bytes | None:
    file = api.unless_missing(lambda: repository.get_contents(path))
    if file is None or isinstance(file, list):
        return None
    # Past 1 MB GitHub leaves the content out. It is then too large to be right anyway.
    return file.decoded_content if file.encoding == "base64" else b" " * (MAX_CONFIG_BYTES + 1)
