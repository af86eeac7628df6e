"""Checks one repository: its config and, for GPUs or `executor: actions`, its workflow."""

import re

from github.Repository import Repository

from bot.actions import workflow_text
from bot.onboarding import api
from bot.onboarding.doctor.result import Diagnosis, failed, ok, warning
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
        return ok("not needed: the config has no GPU pools")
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
    return _diagnose_text(path, content, policy, api.is_enterprise_server(repository))


def _diagnose_text(path: str, content: bytes, policy: Policy, enterprise_server: bool) -> Diagnosis:
    if same_text(content, workflow_text(enterprise_server)):
        return ok(f"{path} is enabled and current")
    renew = "Run `ranksweep init --force workflow`, and merge the file."
    # Each kind of server has only its own versions of the artifact service.
    uploads = re.search(rb"upload-artifact@(?:\w{40} +# *)?v(\d+)", content)
    if uploads and (int(uploads[1]) < 4) != enterprise_server:
        return failed(
            f"{path} cannot run on {'Enterprise Server' if enterprise_server else 'github.com'}", renew
        )
    runners = [*policy.gpu.pools, policy.runner]
    if b"runner.container" not in content and any(each.needs_workflow_support for each in runners):
        return failed(f"{path} is too old for `container`, `submodules` and `lfs`", renew)
    if dispatch_inputs(content) != dispatch_inputs(workflow_text().encode()):
        return failed(f"{path} does not take the inputs that this version sends", renew)
    return warning(f"{path} differs from this version's", f"If that is no edit of yours: {renew}")


def _read(repository: Repository, path: str) -> bytes | None:
    file = api.unless_missing(lambda: repository.get_contents(path))
    if file is None or isinstance(file, list):
        return None
    # Past 1 MB GitHub leaves the content out. It is then too large to be right anyway.
    return file.decoded_content if file.encoding == "base64" else b" " * (MAX_CONFIG_BYTES + 1)
