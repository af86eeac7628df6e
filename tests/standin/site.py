"""The few web pages that someone who follows docs/install.md needs."""

import asyncio
import json
import secrets
import subprocess
from contextlib import suppress

from aiohttp import web
from jinja2 import Environment
from yarl import URL

from tests.standin.administration import Administration, install
from tests.standin.api import page
from tests.standin.repository import MAINTAINER, git

_TEMPLATES = Environment(autoescape=True)
_FRAME = """<!doctype html><meta charset=utf-8><link rel=icon href=data:,><title>Stand-in for GitHub</title>
<style>body{font-family:sans-serif;max-width:60rem;margin:2rem auto}pre{white-space:pre-wrap}</style>
<p><a href=/>Stand-in for GitHub</a></p>
"""
_REGISTER = """<h1>Register {{ manifest.name }} for {{ owner }}</h1>
<p>Webhook: {{ manifest.hook_attributes.url }}</p><p>Permissions: {{ manifest.default_permissions }}</p>
<form method=post action="/settings/apps/create?{{ query }}">
<input type=hidden name=manifest value="{{ text }}"><input type=hidden name=owner value="{{ owner }}">
<button>Create GitHub App</button></form>"""
_HOME = """<p>The App is {{ "" if installed else "not " }}installed.</p>
{% for repository, branches in repositories %}<h1>{{ repository.name }}</h1>
{% for number in repository.pulls %}
<p><a href="/{{ repository.name }}/pull/{{ number }}">#{{ number }}</a></p>
{% endfor %}<form method=post action="/{{ repository.name }}/pulls"><label>Branch of the clone
<select name=branch>{% for branch in branches %}<option>{{ branch }}</option>{% endfor %}</select></label>
<button>Open a pull request</button></form>{% endfor %}"""
_PULL = """{% if not pull.checks or pull.checks[-1].status != "completed" %}
<meta http-equiv=refresh content=2>{% endif %}<h1>#{{ pull.number }} at {{ pull.head[:7] }}</h1>
{% for run in pull.checks %}<h2>{{ run.name }}: {{ run.conclusion or run.status }}</h2>
<p>{{ run.title or "" }}</p><pre>{{ run.summary or "" }}</pre>
{% else %}<p>No check yet.</p>{% endfor %}
{% for comment in pull.comments %}<h2>Comment by {{ comment.author }}</h2><pre>{{ comment.body }}</pre>
{% endfor %}<form method=post><button>Merge into main</button></form>"""


def _html(template, **values):
    return web.Response(
        text=_TEMPLATES.from_string(_FRAME + template).render(values), content_type="text/html"
    )


def _repository(github, request):
    try:
        return github.repositories["{owner}/{repo}".format_map(request.match_info)]
    except KeyError:
        raise web.HTTPNotFound from None


def _pull(github, request):
    try:
        return _repository(github, request).pulls[int(request.match_info["number"])]
    except KeyError:
        raise web.HTTPNotFound from None


@page("POST", "/settings/apps/new")
@page("POST", "/organizations/{org}/settings/apps/new")
async def offer_app(github, request):
    text = (await request.post())["manifest"]
    manifest, owner = json.loads(text), request.match_info.get("org", MAINTAINER)
    if not manifest.get("url") or len(manifest["name"]) > 34:
        raise web.HTTPUnprocessableEntity(text="The manifest needs a url, and a name of up to 34 characters")
    return _html(_REGISTER, manifest=manifest, text=text, owner=owner, query=request.query_string)


@page("POST", "/settings/apps/create")
async def create_app(github, request):
    form, code = await request.post(), secrets.token_hex(20)
    manifest = json.loads(form["manifest"])
    github.part(Administration).codes[code] = (form["owner"], manifest)
    raise web.HTTPFound(URL(manifest["redirect_url"]).update_query({"code": code, **request.query}))


@page("GET", "/github-apps/{slug}/installations/new")
async def offer_installation(github, request):
    return _html("<h1>Install on all repositories</h1><form method=post><button>Install</button></form>")


@page("POST", "/github-apps/{slug}/installations/new")
async def accept_installation(github, request):
    github.auth.permissions = dict(github.part(Administration).permissions)
    # If the service is down, it asks for the delivery later.
    with suppress(OSError, AssertionError):
        await asyncio.to_thread(install, github)
    raise web.HTTPSeeOther("/")


@page("GET", "/")
async def home(github, request):
    repositories = [
        (each, git(each.clone, "for-each-ref", "--format=%(refname:short)", "refs/heads").split())
        for each in github.repositories.values()
    ]
    return _html(_HOME, repositories=repositories, installed=github.part(Administration).installed)


@page("POST", "/{owner}/{repo}/pulls")
async def open_pull(github, request):
    repository, branch = _repository(github, request), (await request.post()).get("branch", "")
    if not github.part(Administration).installed:
        raise web.HTTPConflict(text="Register and install the App first, or it will not hear of this.\n")
    try:
        # The service calls back while the delivery is under way.
        pull = await asyncio.to_thread(repository.open_pull, branch)
    except subprocess.CalledProcessError:
        raise web.HTTPNotFound(text="The clone has no such branch.\n") from None
    except (OSError, AssertionError) as error:
        raise web.HTTPBadGateway(
            text=f"The pull request is open, but its webhook failed: {error}\n"
        ) from None
    raise web.HTTPSeeOther(f"/{repository.name}/pull/{pull.number}")


@page("GET", r"/{owner}/{repo}/pull/{number:\d+}")
async def show_pull(github, request):
    return _html(_PULL, pull=_pull(github, request))


@page("POST", r"/{owner}/{repo}/pull/{number:\d+}")
async def merge_pull(github, request):
    """As a fast-forward."""
    pull = _pull(github, request)
    pull.repository.set_branch(pull.base, pull.head)
    await asyncio.to_thread(pull.close)
    raise web.HTTPSeeOther("/")
