import pytest

from bot.service.operation import metrics
from bot.service.operation.routes import add_operation
from bot.service.settings import web_settings
from bot.service.webhook import webhook_app
from tests.browser import page  # noqa: F401


@pytest.fixture
def visit(aiohttp_client, monkeypatch):
    """Gives a client of a web process on this queue."""
    monkeypatch.setattr(metrics, "_FRESH_SECONDS", 0)

    def start(queue, **env):
        app = webhook_app(queue, "secret")
        add_operation(app, queue, web_settings({"RANKSWEEP_WEBHOOK_SECRET": "secret", **env}))
        return aiohttp_client(app)

    return start
