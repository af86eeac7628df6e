"""Tiny projects for pull requests. They import no framework, so a review of them takes a second or two."""

import os

from tests.standin import wait_until

CONFIG = ".github/ranksweep.yml"
BASE = {CONFIG: "counts: [1, 2]\nenv: {PYTEST_DISABLE_PLUGIN_AUTOLOAD: 1}\n"}
PASSING = {"tests/test_split.py": "def test_split():\n    assert True\n"}
FAILS_ON_TWO = {
    "tests/test_split.py": """
        import os

        def test_split():
            assert "device_count=2" not in os.environ["XLA_FLAGS"]
        """
}
DOCS = {"README.md": "Words.\n"}


class Gate:
    """A test that says when it has started, and then waits to be let through."""

    def __init__(self, folder):
        self._pids, self._open = folder / "pids", folder / "open"
        self._pids.mkdir()
        self.files = {
            "tests/test_gate.py": f"""
                import os, pathlib, time

                def test_gate():
                    pathlib.Path({str(self._pids)!r}, str(os.getpid())).touch()
                    while not os.path.exists({str(self._open)!r}):
                        time.sleep(0.02)
                """
        }

    @property
    def pids(self):
        return [int(path.name) for path in self._pids.iterdir()]

    def wait_for_test(self):
        wait_until(lambda: self.pids, "the test to start")

    def wait_for_no_survivor(self):
        wait_until(lambda: not any(map(_exists, self.pids)), "the test's processes to end", timeout=30)

    def open(self):
        self._open.touch()


def _exists(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
