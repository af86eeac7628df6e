"""What runs on a GitHub Actions runner, and what the service needs to send it there."""

from importlib.resources import files

# As the input `also`, with the head as its own base, it asks for a sweep of the whole commit.
EVERYTHING = ["."]


def workflow_text() -> str:
    """The file that `ranksweep init` writes to `.github/workflows/ranksweep.yml`."""
    return files(__name__).joinpath("workflow.yml").read_text(encoding="utf-8")
