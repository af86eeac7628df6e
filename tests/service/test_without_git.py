"""The Procfile on a platform that has no git at run time."""

import shlex
import sys
from pathlib import Path

from tests.service.conftest import REQUIREMENT
from tests.service.lane.site import Site, finish
from tests.standin import serving
from tests.standin.actions import Actions

ROOT = Path(__file__).parents[2]


def test_procfile_reviews_in_actions_with_no_program_on_the_path(github, repo, tmp_path, postgres):
    site = Site(github, repo)
    site.configure(executor="actions")
    kind, program, *command = shlex.split((ROOT / "Procfile").read_text())
    # As Heroku writes it.
    database = postgres().replace("postgresql+psycopg:", "postgres:")
    env = {"PATH": str(tmp_path), "DATABASE_URL": database, "RANKSWEEP_REQUIREMENT": REQUIREMENT}
    assert (kind, Path(sys.executable).with_name(program).exists()) == ("web:", True)

    with serving(github, None, command, env):
        pull = site.hosted.open_pull(site.commit())
        finish(github.part(Actions).wait_for_run(1), platform="cpu")
        assert pull.wait_for_check().conclusion == "success"


def test_without_git_what_cannot_run_in_actions_says_so(service, github, repo, tmp_path):
    service.restart(env={"PATH": str(tmp_path)})
    site = Site(github, repo)
    local = site.hosted.open_pull(site.commit()).wait_for_check()
    site.configure(executor="actions")
    withheld = site.hosted.open_pull(site.commit(), author="stranger", fork=True).wait_for_check()

    assert local.conclusion == "failure" and "only `executor: actions` can run" in local.summary
    assert withheld.conclusion == "action_required" and "Only the static rules" not in withheld.summary
