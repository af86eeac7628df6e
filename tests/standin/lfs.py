"""Git LFS: the batch API, and a storage service that takes only the header which the batch gave out."""

import hashlib

from aiohttp import web

from tests.standin.api import page
from tests.standin.git_http import token_of

_MEDIA_TYPE = "application/vnd.git-lfs+json"
_SIGNED = {"Authorization": "RemoteAuth signed"}


def stored(repository, content):
    """Stores the content, and gives the pointer to commit."""
    oid = hashlib.sha256(content).hexdigest()
    repository.lfs[oid] = content
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"


@page("POST", "/{owner}/{repo}.git/info/lfs/objects/batch")
async def batch(github, request):
    repository, asked = github.repository_of(request), await request.json()
    if refusal := github.auth.refusal(token_of(request), repository, "contents", False):
        return web.json_response({"message": refusal[1]}, status=refusal[0])
    if (request.headers["Accept"], request.content_type) != (_MEDIA_TYPE,) * 2 or asked["objects"][100:]:
        return web.json_response({"message": "Not a batch that GitHub takes"}, status=422)

    def answer(oid):
        if oid not in repository.lfs:
            return {"error": {"code": 404, "message": "Object does not exist on the server"}}
        return {
            "actions": {"download": {"href": f"{github.url}/lfs/{repository.name}/{oid}", "header": _SIGNED}}
        }

    objects = [each | answer(each["oid"]) for each in asked["objects"]]
    return web.json_response({"objects": objects}, content_type=_MEDIA_TYPE)


@page("GET", "/lfs/{owner}/{repo}/{oid}")
async def download(github, request):
    if request.headers.get("Authorization") != _SIGNED["Authorization"]:
        raise web.HTTPForbidden
    github.calls.append("download_lfs")
    return web.Response(body=github.repository_of(request).lfs[request.match_info["oid"]])
