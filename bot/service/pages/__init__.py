"""Renders HTML pages: everything is escaped, and there is no script and no outside resource."""

import base64
import hashlib
from http import HTTPStatus
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

# Inline and allowed by its hash, so a page needs no other route and works under any path.
_STYLE = (files(__name__) / "style.css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()


class Pages:
    """The templates in one package's folder. Each extends `base.html`."""

    def __init__(self, package: str) -> None:
        self._templates = Environment(
            loader=ChoiceLoader([PackageLoader(package, ""), PackageLoader(__name__, "")]),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )

    def render(
        self, template: str, /, *, status: int = 200, form_action: str = "'self'", **values: object
    ) -> web.Response:
        """Renders a template. `form_action` lists where its forms may post, as CSP sources."""
        text = self._templates.get_template(template).render(values, style=Markup(_STYLE))
        policy = (
            f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; "
            f"form-action {form_action}; base-uri 'none'; frame-ancestors 'none'"
        )
        headers = {
            "Content-Security-Policy": policy,
            "Referrer-Policy": "same-origin",
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
        }
        return web.Response(text=text, status=status, content_type="text/html", headers=headers)


def see_other(location: str) -> web.Response:
    """The answer to every form, so that Back and Reload never send it again.

    `location` is relative, like every link, for a proxy that serves the pages under a path.
    """
    return web.Response(status=HTTPStatus.SEE_OTHER, headers={"Location": location})


def path_to_root(request: web.Request) -> str:
    return "../" * (request.rel_url.raw_path.count("/") - 1) or "./"


def message_page(request: web.Request, status: int, title: str, text: str) -> web.Response:
    return _SHARED.render("message.html", status=status, title=title, text=text, root=path_to_root(request))


@web.middleware
async def explaining_wrong_addresses(request: web.Request, handler: Handler) -> web.StreamResponse:
    refusal = request.match_info.http_exception
    if refusal and request.method == "GET":
        return message_page(request, refusal.status, "No such page", "There is no page at this address.")
    return await handler(request)


_SHARED = Pages(__name__)
