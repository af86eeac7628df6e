"""A stand-in for GitHub: its HTTP API, git over HTTP, and its webhooks.

with StandIn(folder) as github, serving(github, python):
    pull = github.add_repository("acme/mixer", clone, "main").open_pull("feature")
    print(pull.wait_for_check().summary, pull.comments)
"""

from tests.standin.server import StandIn
from tests.standin.serving import serving
from tests.standin.waiting import wait_until

__all__ = ["StandIn", "serving", "wait_until"]
