import os
import subprocess
import textwrap

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


class Repo:
    """A real git repository whose branch `main` starts with one empty commit."""

    def __init__(self, root):
        self.root = root
        root.mkdir()
        self.git("init", "-qb", "main")
        self.commit()

    def git(self, *args):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
        return subprocess.check_output(["git", *who, *args], cwd=self.root, env=env, text=True).strip()

    def write(self, files):
        """Text is dedented, bytes are written as they are, and None deletes the file."""
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            elif isinstance(content, bytes):
                path.write_bytes(content)
            else:
                path.write_text(textwrap.dedent(content).lstrip("\n"))

    def commit(self, files=None):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "step")
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")
