"""GitHub behind a company's proxy, and under its own certificate authority."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest
from aiohttp import ClientError, web

from bot.model import UsageError
from bot.sandbox.network import read_network
from bot.service.http_client import client_session
from tests.sandbox.test_environment import wheel
from tests.service.projects import BASE
from tests.standin import StandIn, serving
from tests.standin.api import PAGES
from tests.standin.description import description
from tests.standin.network import behind_a_proxy, private_authority

_NETWORK = re.compile(r"(?i).*_proxy|SSL_CERT_.*|GIT_SSL_.*|.*_CA_BUNDLE|UV_.*|RANKSWEEP_.*")


@pytest.fixture
def company(tmp_path, monkeypatch):
    """The stand-in, and the only two settings with which it can be reached. It is the package index too."""
    for name in filter(_NETWORK.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    authority, tls = private_authority(tmp_path)
    wheels = tmp_path / "wheels"
    wheels.mkdir()
    wheel(wheels, "checker")
    wheel(wheels, "pytest", files={"pytest.pth": os.path.dirname(os.path.dirname(pytest.__file__))})

    async def index(github, request):
        if file := request.match_info["file"]:
            return web.FileResponse(wheels / file)
        link = f"{request.match_info['name']}-1-py3-none-any.whl"
        return web.Response(text=f'<a href="{link}">{link}</a>', content_type="text/html")

    with ExitStack() as stack:
        PAGES.append(route := ("*", "/simple/{name}/{file:.*}", index))
        stack.callback(PAGES.remove, route)
        github = stack.enter_context(StandIn(tmp_path / "github", description(), tls))
        proxy = stack.enter_context(behind_a_proxy(github))
        yield github, {"HTTPS_PROXY": proxy, "SSL_CERT_FILE": str(authority)}
    assert github.violations == []


@pytest.mark.slow
def test_review_completes_with_the_api_git_and_uv_all_behind_the_proxy(company, repo):
    github, settings = company
    hosted = github.add_repository(
        "acme/mixer", repo.root, repo.commit(BASE | {"requirements.txt": "checker"})
    )
    test = "import checker\n\ndef test_it():\n    assert checker.origin == 'index'\n"

    with serving(
        github, None, env=settings | {"UV_DEFAULT_INDEX": f"{github.url}/simple"}, paced=False
    ) as service:
        check = hosted.open_pull(repo.commit({"test_it.py": test})).wait_for_check()

    assert (check.conclusion, check.title) == ("success", "No findings in 1 test on 1 and 2 devices"), (
        check.summary
    )
    assert "ssword" not in service.log.read_text()


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (None, r"ok +network +the service reaches the API through http://127.0.0.1:\d+, and git reads"),
        pytest.param("git", "FAILED +network +git does not reach", marks=pytest.mark.slow),
        pytest.param(
            "authority", "FAILED +credentials .*certificate.*\n.*SSL_CERT_FILE", marks=pytest.mark.slow
        ),
    ],
)
def test_doctor_takes_the_services_route(company, repo, fault, said):
    github, settings = company
    github.add_repository("acme/mixer", repo.root)
    github.spoil("git", times=9 * (fault == "git"))
    env = {**os.environ, **github.environment, **settings, "RANKSWEEP_SANDBOX": "off"}
    env |= {"RANKSWEEP_PYTHON": sys.executable, **({"SSL_CERT_FILE": ""} if fault == "authority" else {})}

    command = [sys.executable, "-m", "bot", "doctor", "acme/mixer"]
    printed = subprocess.run(command, cwd=github.folder, env=env, capture_output=True, text=True).stdout

    assert re.search(said, printed) and "ssword" not in printed, printed


async def test_github_cannot_be_reached_without_either_setting(company):
    github, settings = company
    wrong_password = settings["HTTPS_PROXY"].replace("proxy-", "old-")
    for changes, cause in (
        ({"HTTPS_PROXY": ""}, "Cannot connect"),
        ({"no_proxy": "example.com, 127.0.0.1"}, "Cannot connect"),
        ({"SSL_CERT_FILE": ""}, "CERTIFICATE_VERIFY_FAILED"),
        ({"HTTPS_PROXY": wrong_password}, "^the proxy answered 407$"),
    ):
        async with client_session(read_network(settings | changes), 60) as session:
            with pytest.raises(ClientError, match=cause):
                await session.get(github.url)


@pytest.mark.parametrize("name", ["SSL_CERT_FILE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE"])
def test_named_authority_is_added_to_the_public_ones_for_every_client(tmp_path, name):
    authority, _ = private_authority(tmp_path)
    text = authority.read_text().strip()
    authority.write_text(f"Our authority\n{text}\n", encoding="utf-8-sig", newline="\r\n")

    network = read_network({name: str(authority), "all_proxy": "proxy.example:3128"})

    assert text in network.bundle() and network.bundle().count("BEGIN") > 100
    variables = network.variables(tmp_path)
    assert {variables[each] for each in ("SSL_CERT_FILE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE")} == {
        str(tmp_path)
    }
    assert variables["https_proxy"] == variables["HTTPS_PROXY"] == "http://proxy.example:3128"


@pytest.mark.parametrize(
    "env",
    [{"HTTPS_PROXY": "socks5://u:hush@host"}, {"SSL_CERT_FILE": "/no/such.pem"}, {"SSL_CERT_FILE": __file__}],
)
def test_unusable_setting_is_named(env):
    with pytest.raises(UsageError, match=next(iter(env))) as refusal:
        read_network(env)

    assert "hush" not in str(refusal.value)
