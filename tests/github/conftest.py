import aiohttp
import pytest

from bot.github.client import App, Credentials
from bot.github.events import Repository
from tests.standin.fixtures import github, hosted  # noqa: F401
from tests.standin.shapes import APP_ID, INSTALLATION


@pytest.fixture
def pull(hosted):  # noqa: F811
    return hosted.open_pull()


@pytest.fixture
async def client(github, hosted):  # noqa: F811
    credentials = Credentials(APP_ID, github.auth.private_key, f"{github.url}/api/v3", github.url)
    async with aiohttp.ClientSession() as session:
        app = App(session, credentials, write_gap=0)
        yield app.on(Repository(id=hosted.id, name=hosted.name, installation=INSTALLATION))
