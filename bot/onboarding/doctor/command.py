"""Runs doctor's checks, and prints each result as it comes."""

import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice

from github import Auth, GithubException, GithubIntegration
from github.Installation import Installation
from github.Repository import Repository

from bot.github import events
from bot.github.client import signing_key
from bot.model import UsageError
from bot.onboarding import api, credentials
from bot.onboarding.doctor import host, repository
from bot.onboarding.doctor.app import check_deliveries, check_grants, check_schedule, check_webhook
from bot.onboarding.doctor.network import check_network
from bot.onboarding.doctor.result import Diagnosis, DoctorStatus, failed, not_checked, ok, run_safely
from bot.onboarding.doctor.runners import check_runners
from bot.policy import ExecutorKind, Policy
from bot.render.words import printable
from bot.sandbox.network import read_network
from bot.service import settings
from bot.service.settings import API_URL, APP_ID, PRIVATE_KEY, Environment

_MARGIN = " " * 28
MAX_REPOSITORIES = 10


def doctor(name: str | None, env: Environment) -> int:
    with ExitStack() as stack:
        # The check of the settings says what is wrong with these.
        with suppress(UsageError):
            stack.enter_context(read_network(env).exported())
        counts = _Doctor(dict(env)).run(api.repository_name(name) if name else None)
    summary = (f"{status.lower()}: {counts[status]}" for status in DoctorStatus if counts[status])
    print("\n" + ", ".join(summary))
    return 1 if counts[DoctorStatus.FAILED] else 0


def _lines(check: str, result: Diagnosis) -> str:
    text = printable(result.detail + (f"\n-> {result.remedy}" if result.remedy else ""))
    # A library's error may quote an address, such as a proxy's, with its password.
    text = re.sub(r"(?<=://)[^/\s:]*:[^/\s]*@", "***@", text)
    return f"  {result.status:<13}{check:<13}{textwrap.indent(text, _MARGIN).lstrip()}"


class _Doctor:
    """Runs the checks in order. One that needs another to pass is listed as not checked, never left out."""

    def __init__(self, env: Environment) -> None:
        self._env, self._section = env, ""
        self._counts: Counter[DoctorStatus] = Counter()
        self._app: GithubIntegration | None = None
        self._targets: list[tuple[Installation, str]] = []
        self._policies: dict[str, Policy | None] = {}

    def run(self, name: str | None) -> Counter[DoctorStatus]:
        self._check("App", "credentials", self._sign_in)
        checks: dict[str, Callable[[GithubIntegration], Diagnosis]] = {
            "permissions": _app_grants,
            "webhook": partial(check_webhook, env=self._env),
            "deliveries": check_deliveries,
            "installed": partial(self._find_repositories, name),
        }
        for label, check in checks.items():
            self._check(
                "App", label, partial(check, self._app) if self._app else _blocked_by("the credentials")
            )
        for installation, full_name in self._targets:
            self._check_repository(installation, full_name)
        policies = [policy for policy in self._policies.values() if policy]
        dispatches = any(map(repository.uses_workflow, policies))
        runs_tests = {policy.executor for policy in policies} != {ExecutorKind.ACTIONS}
        check_host = partial(self._check, "This host")
        check_host("settings", lambda: host.check_settings(self._env))
        check_host("network", self._check_network if self._app else _blocked_by("the credentials"))
        check_host("git", lambda: host.check_git(self._env, runs_tests))
        check_host("database", lambda: host.check_database(settings.database_url(self._env)))
        check_host("sandbox", lambda: host.check_sandbox(self._env, runs_tests))
        check_host("version", lambda: host.check_version(self._env, dispatches))
        return self._counts

    def _check(self, section: str, name: str, check: Callable[[], Diagnosis]) -> None:
        result = run_safely(check)
        if section != self._section:
            self._section = section
            print(printable(section))
        self._counts[result.status] += 1
        print(_lines(name, result), flush=True)

    def _sign_in(self) -> Diagnosis:
        try:
            env = self._env = credentials.with_stored(self._env)
        except UsageError as error:
            return failed(str(error), "Run this as the service's user, or restore the file from a backup.")
        if credentials.has_no_app(env):
            return failed(
                f"there are none in the variables or in {credentials.credentials_file(env)}",
                "Run this with the service's folder and variables. With no App yet, start `ranksweep serve`.",
            )
        unset = credentials.not_set(credentials.missing(env))
        absent = failed(unset, "Take the values from the App's settings on GitHub.")
        if credentials.missing(env, (APP_ID, PRIVATE_KEY)):
            return absent
        number, api_url = settings.app_id(env), settings.address(env, API_URL, settings.GITHUB_API)
        key = signing_key(settings.private_key(env))
        app = GithubIntegration(auth=Auth.AppAuth(number, lambda: key), **api.options(api_url))
        try:
            known_as = app.get_app().name
        except GithubException as error:
            if error.status not in (401, 404):
                raise
            remedy = (
                f"Check that the key is App {number}'s on {api_url}, and that this host's clock is right."
            )
            return failed(api.describe(error), remedy)
        self._app = app
        return absent if credentials.missing(env) else ok(f"{known_as} (App {number}) on {api_url}")

    def _find_repositories(self, name: str | None, app: GithubIntegration) -> Diagnosis:
        if name:
            found = api.unless_missing(lambda: app.get_repo_installation(*name.split("/")))
            installations = [found] if found else []
        else:
            installations = list(app.get_installations())
        active = [each for each in installations if not each.suspended_at]
        covered = ((each, full_name) for each in active for full_name in _names(each, name))
        targets = list(islice(covered, MAX_REPOSITORIES + 1))
        self._targets = targets[:MAX_REPOSITORIES]
        if suspended := [each for each in installations if each.suspended_at]:
            return failed("an installation is suspended", f"Unsuspend it at {suspended[0].html_url}")
        if not targets:
            remedy = f"Install it at {app.get_app().html_url}/installations/new"
            return failed(f"not on {name or 'any repository'}", remedy)
        if targets[MAX_REPOSITORIES:]:
            return ok(f"on more than the {MAX_REPOSITORIES} repositories below; name another to check it")
        return ok(f"on {', '.join(full_name for _, full_name in targets)}")

    def _check_repository(self, installation: Installation, name: str) -> None:
        check = partial(self._check, name)
        remedy = f"Add them in the App's settings if need be, then accept them at {installation.html_url}"
        check("permissions", lambda: check_grants(installation.permissions, installation.events, remedy))
        # Lazy, so that no request is made outside a check.
        hosted = installation.get_github_for_installation().withLazy(True).get_repo(name)
        check("config", lambda: self._read_config(hosted, name))
        checks: dict[str, Callable[[Repository, Policy], Diagnosis]] = {
            "label": repository.check_label,
            "workflow": repository.check_workflow,
            "schedule": lambda _, policy: check_schedule(policy, installation.permissions, remedy),
            "runners": partial(check_runners, permissions=installation.permissions),
        }
        policy = self._policies.get(name)
        for label, each in checks.items():
            check(label, partial(each, hosted, policy) if policy else _blocked_by("the config"))

    def _check_network(self) -> Diagnosis:
        if not self._targets:
            return check_network(self._env, None)
        installation, name = self._targets[0]
        number = installation.get_github_for_installation().get_repo(name).id
        return check_network(self._env, events.Repository(id=number, name=name, installation=installation.id))

    def _read_config(self, hosted: Repository, name: str) -> Diagnosis:
        self._policies[name], result = repository.read_policy(hosted)
        return result


def _app_grants(app: GithubIntegration) -> Diagnosis:
    granted = app.get_app()
    remedy = "Add them in the App's settings, under Permissions & events."
    return check_grants(granted.permissions, granted.events, remedy)


def _names(installation: Installation, name: str | None) -> Iterable[str]:
    return [name] if name else (each.full_name for each in installation.get_repos() if not each.archived)


def _blocked_by(what: str) -> Callable[[], Diagnosis]:
    return lambda: not_checked(f"mend {what} first")
