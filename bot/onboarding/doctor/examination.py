"""The checks in order. One that rests on another's success is listed as not checked, never left out."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice

from github import Auth, GithubException, GithubIntegration
from github.Installation import Installation
from github.Repository import Repository

from bot.github.client import signing_key
from bot.model import UsageError
from bot.onboarding import api, stored
from bot.onboarding.doctor import host, repository, webhook
from bot.onboarding.doctor.database import check_database
from bot.onboarding.doctor.grants import check_grants
from bot.onboarding.doctor.result import Result, attempt, failed, not_checked, ok
from bot.policy import ExecutorKind, Policy
from bot.service import settings

MOST_REPOSITORIES = 10


class Examination:
    def __init__(self, env: settings.Environment, tell: Callable[[str, str, Result], None]) -> None:
        """`tell` gets the section, the check's name and its result, as each is known."""
        self._env, self._tell = env, tell
        self._app: GithubIntegration | None = None
        self._targets: list[tuple[Installation, str]] = []
        self._policies: dict[str, Policy | None] = {}

    def run(self, name: str | None) -> None:
        self._check("App", "credentials", self._sign_in)
        checks: dict[str, Callable[[GithubIntegration], Result]] = {
            "permissions": _app_grants,
            "webhook": partial(webhook.check_webhook, env=self._env),
            "deliveries": webhook.check_deliveries,
            "installed": partial(self._find_repositories, name),
        }
        for label, check in checks.items():
            self._check("App", label, partial(check, self._app) if self._app else _after("the credentials"))
        for installation, full_name in self._targets:
            self._examine(installation, full_name)
        policies = [policy for policy in self._policies.values() if policy]
        dispatches = any(map(repository.uses_workflow, policies))
        runs_tests = {policy.executor for policy in policies} != {ExecutorKind.ACTIONS}
        check_host = partial(self._check, "This host")
        check_host("settings", lambda: host.check_settings(self._env))
        check_host("git", lambda: host.check_git(self._env))
        check_host("database", lambda: check_database(settings.database_url(self._env)))
        check_host("sandbox", lambda: host.check_sandbox(self._env, runs_tests))
        check_host("version", lambda: host.check_version(self._env, dispatches))

    def _check(self, section: str, name: str, check: Callable[[], Result]) -> None:
        self._tell(section, name, attempt(check))

    def _sign_in(self) -> Result:
        try:
            env = self._env = stored.with_stored(self._env)
        except UsageError as error:
            return failed(str(error), "Run this as the service's user, or restore the file from a backup.")
        if stored.has_no_app(env):
            return failed(
                f"there are none in the variables or in {stored.credentials_file(env)}",
                "Run this with the service's folder and variables. With no App yet, start `ranksweep serve`.",
            )
        absent = failed(
            stored.not_set(stored.missing(env)), "Take the values from the App's settings on GitHub."
        )
        if stored.missing(env, (stored.APP_ID, stored.PRIVATE_KEY)):
            return absent
        number = settings.whole_number(stored.APP_ID, env[stored.APP_ID], range(1, 2**63))
        api_url = settings.address(env, stored.API_URL, "https://api.github.com")
        key = signing_key(settings.private_key(env))
        app = GithubIntegration(auth=Auth.AppAuth(number, lambda: key), **api.options(api_url))
        try:
            known_as = app.get_app().name
        except GithubException as error:
            if error.status not in (401, 404):
                raise
            mend = f"Check that the key is App {number}'s on {api_url}, and that this host's clock is right."
            return failed(api.describe(error), mend)
        self._app = app
        return absent if stored.missing(env) else ok(f"{known_as} (App {number}) on {api_url}")

    def _find_repositories(self, name: str | None, app: GithubIntegration) -> Result:
        if name:
            found = api.if_present(lambda: app.get_repo_installation(*name.split("/")))
            installations = [found] if found else []
        else:
            installations = list(app.get_installations())
        active = [each for each in installations if not each.suspended_at]
        covered = ((each, full_name) for each in active for full_name in _names(each, name))
        targets = list(islice(covered, MOST_REPOSITORIES + 1))
        self._targets = targets[:MOST_REPOSITORIES]
        if suspended := [each for each in installations if each.suspended_at]:
            return failed("an installation is suspended", f"Unsuspend it at {suspended[0].html_url}")
        if not targets:
            mend = f"Install it at {app.get_app().html_url}/installations/new"
            return failed(f"not on {name or 'any repository'}", mend)
        if targets[MOST_REPOSITORIES:]:
            return ok(f"on more than the {MOST_REPOSITORIES} repositories below; name another to check it")
        return ok(f"on {', '.join(full_name for _, full_name in targets)}")

    def _examine(self, installation: Installation, name: str) -> None:
        check = partial(self._check, name)
        mend = f"Add them in the App's settings if need be, then accept them at {installation.html_url}"
        check("permissions", lambda: check_grants(installation.permissions, installation.events, mend))
        # Lazy, so that no request is made outside a check.
        hosted = installation.get_github_for_installation().withLazy(True).get_repo(name)
        check("config", lambda: self._read_config(hosted, name))
        checks: dict[str, Callable[[Repository, Policy], Result]] = {
            "label": repository.check_label,
            "workflow": repository.check_workflow,
            "runners": partial(repository.check_runners, permissions=installation.permissions),
        }
        policy = self._policies.get(name)
        for label, each in checks.items():
            check(label, partial(each, hosted, policy) if policy else _after("the config"))

    def _read_config(self, hosted: Repository, name: str) -> Result:
        self._policies[name], result = repository.read_policy(hosted)
        return result


def _app_grants(app: GithubIntegration) -> Result:
    granted = app.get_app()
    mend = "Add them in the App's settings, under Permissions & events."
    return check_grants(granted.permissions, granted.events, mend)


def _names(installation: Installation, name: str | None) -> Iterable[str]:
    return [name] if name else (each.full_name for each in installation.get_repos() if not each.archived)


def _after(what: str) -> Callable[[], Result]:
    return lambda: not_checked(f"mend {what} first")
