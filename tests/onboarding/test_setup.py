"""The set-up page when things go wrong. The way that goes right is in test_first_review."""

import asyncio
import html
import json
import os
import re
import socket
from contextlib import asynccontextmanager

import aiohttp
import pytest

from bot.model import UsageError
from bot.onboarding.setup.registration import InvalidAnswer, SetupAnswers, parse_answers
from bot.onboarding.setup.wizard import offer_setup
from bot.service.settings import GITHUB_URL, PRIVATE_KEY, WEBHOOK_SECRET


class Visitor:
    """A browser without the weight: it keeps cookies, and sends a form with its hidden fields."""

    def __init__(self, session, address, terminal):
        self.session, self.address, self.terminal = session, address, terminal

    async def _take(self, request):
        async with request as reply:
            self.status, self.url, self.source = reply.status, reply.url, await reply.text()
            self.headers, self.text = reply.headers, html.unescape(self.source)
            return self.status

    async def get(self, path):
        return await self._take(self.session.get(path if "://" in path else self.address + path))

    async def submit(self, **fields):
        action = re.search(r'<form[^>]* action="([^"]*)"', self.source)
        url = self.url.join(type(self.url)(html.unescape(action[1]))) if action else self.url
        hidden = re.findall(r'type="?hidden"? name="?(\w+)"? value="([^"]*)"', self.source)
        data = {name: html.unescape(value) for name, value in hidden} | fields
        return await self._take(self.session.post(url, data=data))

    async def sign_in(self):
        await self.get("/setup")
        self.token = re.findall(r"one use: (\w+)", self.terminal())[-1]
        await self.submit(token=f" {self.token}\n")

    async def register(self, **answers):
        await self.sign_in()
        await self.submit(**{"public_url": self.address, **answers})
        await self.submit()
        return await self.submit()


@pytest.fixture
def offered(github, tmp_path, capsys):
    printed = []

    def terminal():
        printed.append(capsys.readouterr().err)
        return "".join(printed)

    @asynccontextmanager
    async def offer(check=lambda env: None, data=tmp_path / "data"):
        env = {"PORT": "0", "RANKSWEEP_HOST": "127.0.0.1", "RANKSWEEP_DATA_DIR": str(data)}
        stopping = asyncio.Event()
        printed.clear()
        capsys.readouterr()
        serving = asyncio.create_task(offer_setup(env | {GITHUB_URL: github.url}, check, stopping))
        while not (address := re.search(r"open (\S+)/setup", terminal())):
            assert not serving.done(), serving.result()
            await asyncio.sleep(0.01)
        try:
            async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as session:
                visitor = Visitor(session, address[1], terminal)
                visitor.serving = serving
                yield visitor
        finally:
            stopping.set()
            await serving

    return offer


async def test_nothing_but_the_token_form_is_shown_to_a_stranger(offered, github):
    async with offered() as visitor:
        assert await visitor.get("/setup?code=a&state=b") == 403
        assert await visitor.submit(token="wröng") == 403
        assert "wrong or already used" in visitor.text
        assert await visitor.submit(public_url=github.url) == 403
        assert "default-src 'none'" in visitor.headers["Content-Security-Policy"]
        assert visitor.headers["Cache-Control"] == "no-store"
        assert await visitor.get("/healthz") == 200
    assert github.calls == []


async def test_token_works_once_and_a_new_one_is_printed(offered):
    async with offered() as visitor:
        await visitor.sign_in()
        assert visitor.status == 200
        visitor.session.cookie_jar.clear()
        await visitor.get("/setup")
        assert await visitor.submit(token=visitor.token) == 403
        await visitor.sign_in()
        assert visitor.status == 200


async def test_form_or_answer_with_another_state_is_refused(offered, github):
    async with offered() as visitor:
        await visitor.sign_in()
        assert await visitor.submit(public_url=visitor.address, state="guessed") == 403
        await visitor.get("/setup")
        await visitor.submit(public_url=visitor.address)
        assert await visitor.get("/setup?code=theirs&state=guessed") == 400
    assert github.calls == []


async def test_answers_come_back_as_text_and_a_wrong_address_is_noticed(offered, github):
    async with offered() as visitor:
        await visitor.sign_in()
        assert await visitor.submit(public_url=visitor.address, organisation='"><b>') == 400
        assert "<b>" in visitor.text and "<b>" not in visitor.source
        await visitor.submit(public_url=f"{visitor.address}/elsewhere")
        assert "could not reach itself" in visitor.text and "404" in visitor.text


async def test_address_that_leads_nowhere_is_explained_in_plain_words(offered):
    async with offered() as visitor:
        await visitor.sign_in()
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            for address, cause in (
                (f"http://127.0.0.1:{closed.getsockname()[1]}", "nothing accepts connections there"),
                (visitor.address.replace("http:", "https:"), "does not speak HTTPS"),
            ):
                await visitor.get("/setup")
                await visitor.submit(public_url=address)
                assert cause in visitor.text and "ssl:" not in visitor.text
        assert await visitor.get("/set-up") == 404 and "no page at this address" in visitor.text


async def test_restart_during_registration_says_that_an_app_was_left_behind(offered, github):
    async with offered() as visitor:
        await visitor.sign_in()
        await visitor.submit(public_url=visitor.address)
        state = re.search(r"state=(\w+)", visitor.text)[1]

    async with offered() as visitor:
        await visitor.get(f"/setup?code=made&state={state}")
        assert "Delete the App on GitHub" in visitor.text
        await visitor.submit(token=re.findall(r"one use: (\w+)", visitor.terminal())[-1])
        assert "Delete the App on GitHub" in visitor.text and "Start again" in visitor.text


async def test_failed_exchange_is_fixed_by_reloading(offered, github, tmp_path):
    github.spoil("convert_manifest")
    async with offered() as visitor:
        assert await visitor.register() == 502
        assert await visitor.get(str(visitor.url)) == 200
        env = await visitor.serving
    assert env[PRIVATE_KEY] == github.auth.private_key
    assert github.webhooks.url == f"{visitor.address}/webhook"
    assert os.listdir(tmp_path / "data") == ["app.json"]


@pytest.mark.parametrize("disk", ["unwritable", "ephemeral"])
async def test_credentials_that_will_not_last_are_shown_until_copied(offered, github, tmp_path, disk):
    (tmp_path / "unwritable").write_text("a file, where a folder is wanted")
    async with offered(data=tmp_path / disk) as visitor:
        await visitor.register(**({"ephemeral_disk": "on"} if disk == "ephemeral" else {}))
        await asyncio.sleep(0.3)
        await visitor.get("/setup")
        shown = dict(re.findall(r'<textarea id="(\w+)"[^>]*>([^<]*)<', visitor.text))
        assert ("could not be written" in visitor.text) == (disk == "unwritable")
        await visitor.submit(copied="")
        env = await visitor.serving
    assert shown[PRIVATE_KEY].replace("\\n", "\n") == env[PRIVATE_KEY] == github.auth.private_key
    assert shown[WEBHOOK_SECRET] == github.webhooks.secret


async def test_page_says_what_keeps_the_service_from_starting(offered, tmp_path):
    def check(env):
        raise UsageError("git is not on PATH")

    async with offered(check) as visitor:
        await visitor.register()
        assert "cannot start: git is not on PATH" in visitor.text
    assert (tmp_path / "data/app.json").exists()


@pytest.mark.parametrize(
    ("typed", "page", "api"),
    [
        ("GitHub.com/", "https://github.com", "https://api.github.com"),
        ("https://git.corp:8443/acme", "https://git.corp:8443", "https://git.corp:8443/api/v3"),
        ("acme.ghe.com", "https://acme.ghe.com", "https://api.acme.ghe.com"),
        ("https://api.acme.ghe.com", "https://acme.ghe.com", "https://api.acme.ghe.com"),
    ],
)
def test_addresses_as_people_type_them(typed, page, api):
    registration = parse_answers(SetupAnswers(typed, " Sweep.Example.com/webhook/ ", "@acme"))

    assert (registration.page_url, registration.github.api_url) == (
        f"{page}/organizations/acme/settings/apps/new",
        api,
    )
    manifest = json.loads(registration.manifest("https://back.example/setup"))
    assert manifest["hook_attributes"] == {"url": "https://sweep.example.com/webhook"}
    assert manifest["public"] is False


@pytest.mark.parametrize(
    "public",
    [
        "",
        "localhost:8080",
        "10.0.0.7",
        "[::1]",
        "http://a.example",
        "u:p@a.example",
        "a b.c",
        "ftp://a.b",
        "a.b:x",
    ],
)
def test_address_that_github_com_cannot_use_is_refused(public):
    with pytest.raises(InvalidAnswer) as refusal:
        parse_answers(SetupAnswers("github.com", public))

    assert refusal.value.field == "public_url"
