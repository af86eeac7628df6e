"""Fetches GitHub's OpenAPI descriptions with npm: `python -m tests.standin.fetch`."""

import hashlib
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "build" / "openapi"
REST = FOLDER / "rest-24.0.0.json"
WEBHOOKS = FOLDER / "webhooks-12.1.0.json"

_PACKAGES = {
    REST: ("@octokit/openapi@24.0.0", "947ca03fcac48ad091aced18dae7a94ad1a75ebcdfa5d6f82dd80b3711e37c8a"),
    WEBHOOKS: (
        "@octokit/openapi-webhooks@12.1.0",
        "112b87c7dcda464640248dcf5965bcd69027c65bb45c26ae78fbf3f0d1eaa740",
    ),
}


def fetch(package, sha256, target):
    npm = shutil.which("npm")
    if npm is None:
        sys.exit("The tests need GitHub's OpenAPI description, and fetching it needs npm on PATH.")
    with tempfile.TemporaryDirectory() as folder:
        command = [npm, "pack", "--ignore-scripts", "--loglevel=error", package]
        if subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL).returncode:
            sys.exit(f"npm could not fetch {package}.")
        (archive,) = Path(folder).glob("*.tgz")
        if hashlib.sha256(archive.read_bytes()).hexdigest() != sha256:
            sys.exit(f"{package} does not match its pinned checksum.")
        with tarfile.open(archive) as tar:
            content = tar.extractfile("package/generated/api.github.com.json").read()
    target.parent.mkdir(parents=True, exist_ok=True)
    (target.parent / ".gitignore").write_text("*\n")
    partial = target.with_suffix(".partial")
    partial.write_bytes(content)
    partial.replace(target)


if __name__ == "__main__":
    for target, (package, sha256) in _PACKAGES.items():
        if not target.exists():
            fetch(package, sha256, target)
