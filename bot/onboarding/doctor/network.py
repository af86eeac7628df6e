"""Checks the route to GitHub with the service's own HTTP client and git, which are not doctor's."""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path

from yarl import URL

from bot.github.client import App, Credentials
from bot.github.events import Repository
from bot.github.transport import GitHubUnavailable, Refused
from bot.onboarding.doctor.result import NETWORK_REMEDY, Diagnosis, failed, ok
from bot.sandbox.git import FetchFailed, Git
from bot.sandbox.mirror import Remote
from bot.sandbox.network import Network, read_network
from bot.sandbox.settings import search_paths
from bot.service.http_client import client_session
from bot.service.settings import Environment, Timing, app_credentials


def check_network(env: Environment, repository: Repository | None) -> Diagnosis:
    network, credentials = read_network(env), app_credentials(env)
    git_target = repository if shutil.which("git", path=env.get("PATH")) else None
    route = _route(network, credentials.api_url)
    try:
        asyncio.run(_reach(network, credentials, git_target, env))
    except (GitHubUnavailable, Refused) as error:
        return failed(f"the service does not reach the API {route}: {error}", NETWORK_REMEDY)
    except FetchFailed as error:
        git_route = _route(network, credentials.web_url)
        return failed(f"git does not reach {credentials.web_url} {git_route}: {error}", NETWORK_REMEDY)
    by_git = f", and git reads {git_target.name} {_route(network, credentials.web_url)}" if git_target else ""
    return ok(f"the service reaches the API {route}{by_git}")


def _route(network: Network, address: str) -> str:
    proxy = network.proxy_for(URL(address))
    return f"through {proxy.origin()}" if proxy else "directly"


async def _reach(
    network: Network, credentials: Credentials, target: Repository | None, env: Environment
) -> None:
    async with client_session(network, Timing.api_timeout) as session:
        app = App(session, credentials, write_gap=0)
        await app.login()
        if target is None:
            return
        client = app.on(target)
        remote = Remote(f"{client.web_url}.git", await client.git_token())
    with tempfile.TemporaryDirectory() as folder, open(os.devnull) as no_lock:
        variables = search_paths(env) | network.variables(network.write_bundle(Path(folder)))
        await remote.ask_for_head(Git(Path(folder), variables, Timing.api_timeout, no_lock.fileno()))
