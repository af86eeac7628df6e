"""What runs on a GitHub Actions runner, and what the service needs to send it there."""

import re
from importlib.resources import files

# As the input `also`, with the head as its own base, it asks for a sweep of the whole commit.
EVERYTHING = ["."]

_BY_TAG = "# zizmor: ignore[unpinned-uses] the server has its own copy, which may lack any given commit"
# Enterprise Server has neither the cache service's modes nor the artifact service of version 4 and later.
_FOR_ENTERPRISE_SERVER = {
    r"actions/checkout@.*": f"actions/checkout@v4 {_BY_TAG}",
    r"actions/upload-artifact@.*": f"actions/upload-artifact@v3-node20 {_BY_TAG}",
    r" *#.*\n *cache-mode: .*\n": "",
    r" *overwrite: .*\n": "",
}


def workflow_text(enterprise_server: bool = False) -> str:
    """The file that `ranksweep init` writes to `.github/workflows/ranksweep.yml`."""
    text = files(__name__).joinpath("workflow.yml").read_text(encoding="utf-8")
    for pattern, replacement in _FOR_ENTERPRISE_SERVER.items() if enterprise_server else ():
        text = re.sub(pattern, replacement, text)
    return text
