import os
import re
import sys
from contextlib import contextmanager

import pytest

from bot.cli import main
from tests.browser import page  # noqa: F401
from tests.standin import wait_until
from tests.standin.fixtures import github, hosted, normal_priority  # noqa: F401
from tests.standin.serving import running

_OURS = re.compile(r"(?i)RANKSWEEP_.*|.*_proxy|PORT|DATABASE_URL|G(H|ITHUB)_TOKEN")


@pytest.fixture(autouse=True)
def own_surroundings(monkeypatch, tmp_path):
    """A developer's real token or App must not reach these commands."""
    for name in filter(_OURS.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("RANKSWEEP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ranksweep(capsys, monkeypatch):
    """The command in this process: its status, and all that it printed."""

    def run(*args, **env):
        with monkeypatch.context() as patch:
            for name, value in env.items():
                patch.setenv(name, value)
            status = main(args)
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
def started(tmp_path):
    """The command as a process. `said(pattern)` waits for its output to match, and gives the last match."""

    @contextmanager
    def start(*args, module="bot", cwd=tmp_path, **env):
        log = tmp_path / f"{len(list(tmp_path.glob('*.log')))}.log"

        def matches(pattern):
            running = process.poll() is None
            found = re.findall(pattern, log.read_text())
            assert found or running, log.read_text()
            return found

        with running([sys.executable, "-m", module, *args], log, cwd=cwd, env=os.environ | env) as process:
            process.said = lambda pattern: wait_until(lambda: matches(pattern), pattern)[-1]
            yield process

    return start
