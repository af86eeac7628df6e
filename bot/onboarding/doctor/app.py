"""Checks the App on GitHub: its permissions, its webhook and its recent deliveries."""

import urllib.error
import urllib.request
import uuid
from collections.abc import Mapping, Sequence

from github import GithubIntegration
from pydantic import TypeAdapter
from yarl import URL

from bot.github.redelivery import DeliveryAttempt
from bot.github.webhooks import sign
from bot.model import Frozen
from bot.onboarding import api
from bot.onboarding.doctor.result import Diagnosis, failed, not_checked, ok, warning
from bot.onboarding.setup.registration import MANIFEST
from bot.policy import Policy
from bot.policy.service import Period
from bot.service.settings import WEBHOOK_SECRET, Environment
from bot.service.webhook import WEBHOOK_PATH

_LEVELS = {"read": 1, "write": 2, "admin": 3}
# GitHub subscribes an App that may write checks to these by itself.
_WITH_CHECKS = ("check_run", "check_suite")
_SAME_SECRET = f"Give the App's settings and the service's {WEBHOOK_SECRET} the same secret."
_ADDRESS = f"In the App's settings, set the webhook URL to the service's public address with {WEBHOOK_PATH}."
_REMEDIES = {
    401: _SAME_SECRET,
    404: _ADDRESS,
    405: _ADDRESS,
    413: "Let the proxy in front of the service pass bodies of 25 MB.",
    415: "Keep the proxy in front of the service from compressing requests.",
    503: "See the service's log: it may be waiting for set-up, or for its database.",
}
_REACH = "Check that `ranksweep serve` runs, and that the name, certificate and proxy lead to it."


def check_grants(permissions: Mapping[str, str], events: Sequence[str], remedy: str) -> Diagnosis:
    weak = [
        f"{name}: {level}"
        for name, level in MANIFEST.default_permissions.items()
        if _LEVELS.get(permissions.get(name, ""), 0) < _LEVELS[level]
    ]
    heard = {*events, *(_WITH_CHECKS if permissions.get("checks") == "write" else ())}
    unheard = [event for event in MANIFEST.default_events if event not in heard]
    lacking = {"permissions": weak, "events": unheard}
    if gaps := [f"{kind} ({', '.join(names)})" for kind, names in lacking.items() if names]:
        return failed(f"lacks {' and '.join(gaps)}", remedy)
    return ok("has the manifest's permissions and events")


def check_schedule(policy: Policy, permissions: Mapping[str, str], remedy: str) -> Diagnosis:
    if policy.schedule.every is Period.NEVER:
        return ok("not needed: the config has no `schedule`")
    if permissions.get("issues") != "write":
        return failed("nothing is swept, as the App lacks permissions (issues: write)", remedy)
    return ok(f"the default branch is swept every {policy.schedule.every}")


class _HookConfig(Frozen):
    url: str = ""
    # GitHub returns it masked.
    secret: str = ""
    insecure_ssl: str | int = 0


def check_webhook(app: GithubIntegration, env: Environment) -> Diagnosis:
    reply = api.unless_missing(lambda: app.requester.requestJsonAndCheck("GET", "/app/hook/config")[1])
    hook = _HookConfig.model_validate(reply or {})
    # To a reply with no `url`, PyGithub adds the path that it asked for.
    if not URL(hook.url).absolute:
        return failed("the App has no active webhook", _ADDRESS)
    # A password or a query may be a proxy's secret.
    shown = str(URL(hook.url).with_user(None).with_query(None))
    if not hook.secret:
        return failed(f"{shown} has no secret, so the service refuses every delivery", _SAME_SECRET)
    if secret := env.get(WEBHOOK_SECRET):
        try:
            status = _ping(hook.url, secret)
        except OSError as error:
            # Many hosts cannot reach their own public address; the deliveries tell whether GitHub can.
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            return warning(f"{shown} does not answer from here: {cause}", _REACH)
        if status != 202:
            return failed(f"{shown} answered {status} to a signed ping", _REMEDIES.get(status, _REACH))
    if str(hook.insecure_ssl) == "1":
        return warning(
            f"GitHub does not verify the certificate of {shown}", "Enable that in the App's settings."
        )
    if not secret:
        return not_checked(f"no secret here to ping {shown} with")
    return ok(f"{shown} accepted a signed ping")


def _ping(url: str, secret: str) -> int:
    body = b"{}"
    headers = {
        "Content-Type": "application/json",
        "X-GitHub-Event": "ping",
        "X-GitHub-Delivery": str(uuid.uuid4()),
        "X-Hub-Signature-256": sign([body], secret),
    }
    request = urllib.request.Request(str(URL(url).with_user(None)), body, headers)
    try:
        with urllib.request.urlopen(request, timeout=10) as reply:
            return int(reply.status)
    except urllib.error.HTTPError as error:
        with error:
            return error.code


def check_deliveries(app: GithubIntegration) -> Diagnosis:
    _, listed = app.requester.requestJsonAndCheck("GET", "/app/hook/deliveries", {"per_page": 100})
    return diagnose_deliveries(TypeAdapter(list[DeliveryAttempt]).validate_python(listed))


def diagnose_deliveries(newest_first: Sequence[DeliveryAttempt]) -> Diagnosis:
    # GitHub pings a new App before the service has its secret, so that one always fails.
    attempts = [each for each in newest_first if each.arrived or each.event != "ping"]
    if not attempts:
        return not_checked("GitHub has sent nothing lately", "Open a pull request, and run this again.")
    sent = {each.guid for each in attempts}
    lost = sent - {each.guid for each in attempts if each.arrived}
    newest, counts = attempts[0], f"{len(lost)} of the last {len(sent)} did not arrive"
    if not newest.arrived:
        return failed(f"{counts}; the newest: {newest.status}", _REMEDIES.get(newest.status_code, _REACH))
    if lost:
        return warning(
            f"{counts}, though the newest did", "Redeliver them in the App's settings, under Advanced."
        )
    return ok(f"{len(sent)} of the last {len(sent)} arrived")
