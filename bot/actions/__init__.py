"""What runs on a GitHub Actions runner, and what the service needs to send it there."""

from importlib.resources import files


def workflow_text() -> str:
    """The file that `ranksweep init` writes to `.github/workflows/ranksweep.yml`."""
    return files(__name__).joinpath("workflow.yml").read_text(encoding="utf-8")
