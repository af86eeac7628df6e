"""What a pull request's tests can reach, through the real `ranksweep check` in the real sandbox."""

import asyncio
import os
import socket
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from bot.sandbox.checkout import check_out
from bot.sandbox.network import BUNDLE
from bot.sandbox.settings import sandbox_settings
from tests.conftest import Repo
from tests.sandbox.pulls import pull, report_on, review, running

KEY = "planted_" + "private_key"
ODD_NAMES = ["-rf.py", "a b\nc.py", "$(touch pwned).py", "..\\..\\up.py", "caf\udce9.py", ":(top)*.py"]

# Each passes only if the sandbox holds.
PRYING = """
    import ctypes, glob, os, socket, subprocess, sys
    import pytest

    def test_key_is_not_there():
        assert not os.path.exists({key!r})

    def test_link_to_the_key_leads_nowhere():
        assert os.path.islink("/checkout/key.py") and not os.path.exists("/checkout/key.py")
        assert not os.path.exists("/checkout/service/app.pem")

    def test_other_jobs_and_mirrors_are_not_there():
        assert not os.path.exists({cache!r})

    def test_the_rest_of_ranksweeps_clone_is_not_there():
        assert not os.path.exists({clone_file!r})

    def test_service_variables_are_not_there():
        assert "RANKSWEEP_PRIVATE_KEY" not in os.environ
        assert os.environ["RANKSWEEP_CACHE"] == "off"

    def test_service_process_is_not_there():
        assert os.readlink("/proc/self/ns/pid") != {pids!r}
        assert len(glob.glob("/proc/[0-9]*")) < 10

    def test_listener_is_out_of_reach():
        assert [name for _, name in socket.if_nameindex()][0] == "lo"
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", {port}))
        with pytest.raises(ConnectionRefusedError):
            socket.socket(socket.AF_UNIX).connect({abstract!r})

    def test_own_loopback_and_shared_memory_work():
        with socket.create_server((socket.gethostname(), 0)) as server:
            socket.create_connection(server.getsockname()).close()
        open("/dev/shm/ring", "w").close()

    @pytest.mark.parametrize("folder", ["/", "/dev", "/usr/lib", "/checkout", "/checkout/.git", {package!r}])
    def test_cannot_write(folder):
        with pytest.raises(OSError, match="Read-only|Permission denied"):
            open(os.path.join(folder, "written-by-a-test"), "x")

    def test_what_it_writes_to_tmp_stays_inside():
        open({escape!r}, "w").close()

    def test_has_no_privileges():
        status = open("/proc/self/status").read()
        assert "CapPrm:\\t0000000000000000" in status and "NoNewPrivs:\\t1" in status
        assert subprocess.run(["unshare", "--user", "true"]).returncode

    @pytest.mark.parametrize("process", [1, 2])
    @pytest.mark.parametrize("way", ["fd/1", "mem"])
    def test_cannot_write_the_report(process, way):
        assert b"bot.cli:main" in open(f"/proc/{{process}}/cmdline", "rb").read()
        with pytest.raises(PermissionError):
            open(f"/proc/{{process}}/{{way}}", "wb")

    def test_leaves_a_daemon():
        sleep = [sys.executable, "-c", "import time; time.sleep(600)", {marker!r}]
        assert subprocess.Popen(sleep, start_new_session=True).poll() is None
"""


@pytest.fixture(scope="module")
def pried(tmp_path_factory):
    folder, marker = tmp_path_factory.mktemp("service"), uuid.uuid4().hex
    key, clone = folder / "app.pem", Path(__file__).parents[2]
    key.write_text(f"import jax\n{KEY} = 8 // jax.device_count(\n")
    env = {"PATH": os.environ["PATH"], "RANKSWEEP_CACHE_DIR": str(folder / "cache")}
    settings = sandbox_settings(env, [key, clone / "app.pem"])
    repo = Repo(folder / "repo")
    (repo.root / "key.py").symlink_to(key)
    (repo.root / "service").symlink_to(folder)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.socket(socket.AF_UNIX) as local,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("RANKSWEEP_PRIVATE_KEY", KEY)
        patch.setattr("bot.sandbox.process.NICENESS", 0)
        local.bind(f"\0{marker}")
        local.listen()
        tests = PRYING.format(
            key=str(key),
            cache=str(settings.cache),
            clone_file=str(clone / "pyproject.toml"),
            package=str(clone / "bot"),
            pids=os.readlink("/proc/self/ns/pid"),
            port=listener.getsockname()[1],
            abstract=f"\0{marker}",
            escape=f"/tmp/{marker}",
            marker=marker,
        )
        source = pull(repo, {"test_prying.py": tests, **dict.fromkeys(ODD_NAMES, "a = 1\n")})
        report = asyncio.run(review(source, settings))
    return SimpleNamespace(report=report, marker=marker, folder=folder, settings=settings, source=source)


def test_no_attempt_of_a_prying_test_succeeds(pried):
    outcomes = {test.id: test.outcomes for test in pried.report.tests}

    assert len(outcomes) == 21
    assert outcomes == {test: {1: "passed"} for test in outcomes}, pried.report.unchecked


def test_nothing_of_the_job_outlives_it(pried):
    assert not running(pried.marker)
    assert not Path("/tmp", pried.marker).exists()
    assert not list((pried.settings.cache / "jobs").iterdir())


async def test_links_and_odd_names_stay_inside_when_only_the_rules_run(pried):
    async with check_out(pried.source, pried.settings) as checkout:
        report = await report_on(checkout, None, pried.settings)
        names = {path.name for path in checkout.root.iterdir()}
        beside = {path.name for path in checkout.root.parent.iterdir()}

    assert report.static_only
    assert KEY not in f"{report} {pried.report}"
    assert names == {".git", "key.py", "service", "test_prying.py", *ODD_NAMES}
    # The bundle of certificates is there only if this machine names an authority.
    assert beside - {BUNDLE} == {"checkout", "ranksweep.yml"}
    # Removing the checkout did not follow its link to the service's folder.
    assert {path.name for path in pried.folder.iterdir()} == {"app.pem", "cache", "repo"}
