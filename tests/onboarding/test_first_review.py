"""docs/install.md up to the first review, in a real browser and against the stand-in."""

import json
import stat
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import expect

from tests import projects
from tests.browser import assert_fits, follow

LOCAL = {"PORT": "0", "RANKSWEEP_HOST": "127.0.0.1", "RANKSWEEP_PYTHON": sys.executable}
FORM = "application/x-www-form-urlencoded"
PROJECT = {"pyproject.toml": '[project]\nname = "shares"\nversion = "1"\n'}


def test_new_user_gets_from_nothing_to_a_reviewed_pull_request(page, started, repo):
    repo.commit(PROJECT)
    repo.git("switch", "-qc", "change")
    # A rule finds this, which spares the test a sweep.
    repo.commit({"shares.py": projects.LOSSY})
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request))
    page.on("console", lambda message: complaints.append(message.text))

    with started(str(repo.root), module="tests.standin", cwd=Path(__file__).parents[2]) as standin:
        standin.said("DATABASE_URL")
        env = dict(word.split("=") for word in standin.log.read_text().split() if "=" in word)
        github_url, data = env["RANKSWEEP_GITHUB_URL"], Path(env["RANKSWEEP_DATA_DIR"])
        with started("serve", **env, **LOCAL) as service:
            address, token = service.said(r"open (\S+)/setup"), service.said(r"one use: (\w+)\n")
            page.goto(address)
            assert_fits(page)
            page.get_by_label("Set-up token").fill(token)
            # As in a double click: the form arrives twice, and the browser never sees the first answer.
            form = page.evaluate("Object.fromEntries(new FormData(document.forms[0]))")
            with closing(HTTPConnection(address.removeprefix("http://"))) as first_click:
                first_click.request("POST", "/setup", urlencode(form), {"Content-Type": FORM})
                assert "Set-Cookie" in first_click.getresponse().headers
            follow(page.get_by_role("button"))
            page.get_by_label("Public address").fill(address)
            for organisation in ("not a name", "acme"):
                assert_fits(page)
                page.get_by_label("Organisation").fill(organisation)
                follow(page.get_by_role("button"))
            # A page that had answered a form itself would ask to send the form again.
            assert [move().request.method for move in (page.go_back, page.go_forward, page.reload)] == [
                "GET"
            ] * 3
            assert_fits(page)
            expect(page.get_by_text("leads to this service")).to_have_css("border-left-width", "4px")
            follow(page.get_by_role("button", name="Go to GitHub"))
            follow(page.get_by_role("button", name="Create GitHub App"))
            expect(page.get_by_role("heading", level=1)).to_have_text("ranksweep-acme is registered")
            assert "PRIVATE KEY" not in page.content()
            assert service.said(r"listening on (\S+)/webhook") == address
            assert_fits(page)
            assert page.reload().status == 200
            assert_fits(page)
            follow(page.get_by_role("link", name="Install the App"))
            follow(page.get_by_role("button", name="Install"))
            page.get_by_label("Branch").select_option("change")
            follow(page.get_by_role("button", name="Open a pull request"))
            page.get_by_role("heading", name="Comment by ranksweep").wait_for()
            assert "shares.py" in page.locator("pre").last.inner_text()
        credentials = json.loads((data / "app.json").read_text())
        assert stat.S_IMODE((data / "app.json").stat().st_mode) == 0o600

    assert (service.returncode, standin.returncode) == (0, 0)
    assert [text for text in complaints if "Content Security Policy" in text] == []
    assert all(request.url.startswith((address, github_url)) for request in requests)
    assert not any(token in request.url + request.headers.get("referer", "") for request in requests)
    away = [request for request in requests if request.url.startswith(github_url)]
    assert not any(address in request.headers.get("referer", "") for request in away)
    log = service.log.read_text()
    assert log.count(token) == 1
    assert not any(text in log for text in ("code=", "PRIVATE KEY", credentials["RANKSWEEP_WEBHOOK_SECRET"]))
