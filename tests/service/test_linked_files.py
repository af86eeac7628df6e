"""Submodules and Git LFS files in a review's checkout."""

import socket

import pytest

from bot.model import Report, SweptTest
from bot.sandbox.submodules import repository_named_by
from tests.conftest import Repo
from tests.service.canned import canned_review, reporting
from tests.service.projects import BASE, CONFIG, DOCS, PASSING
from tests.standin.lfs import stored

ATTRIBUTES = {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n"}


def ran(status):
    tests = [SweptTest(id="test_a.py::test_a", outcomes={1: status, 2: status})]
    return reporting(Report(verdict="passed", counts=[1, 2], tests=tests))


@pytest.fixture
def canned():
    """A canned review that keeps the contents of the checkout."""

    async def review(asked):
        root = asked.check.checkout.root
        paths = (each for each in root.rglob("*") if each.is_file() and ".git" not in each.parts)
        review.files = {str(each.relative_to(root)): each.read_bytes() for each in paths}
        return await canned_review(asked)

    return review


@pytest.fixture
def library(github, tmp_path):
    """Makes another repository on the stand-in, and gives its clone."""

    def make(name, files, is_public=True):
        clone = Repo(tmp_path / name)
        clone.hosted = github.add_repository(f"acme/{name}", clone.root, clone.commit(files))
        clone.hosted.is_public = is_public
        return clone

    return make


def link(repo, path, library, address=None):
    """Adds the library's newest commit as a submodule, for the next commit."""
    library.hosted.set_branch("main", "HEAD")
    (repo.root / path).mkdir(parents=True, exist_ok=True)
    for key, value in (("path", path), ("url", address or f"../{library.root.name}.git")):
        repo.git("config", "--file", ".gitmodules", f"submodule.{path}.{key}", value)
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{library.git('rev-parse', 'HEAD')},{path}")


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("https://github.com/google/flax.git", "google/flax"),
        ("http://me@www.GitHub.com/google/flax/", "google/flax"),
        ("git@github.com:google/flax.git", "google/flax"),
        ("ssh://git@github.com:22/google/flax", "google/flax"),
        ("../flax", "acme/flax"),
        ("../../google/flax.git", "google/flax"),
        ("https://gitlab.example/google/flax", None),
        ("https://github.com.example/google/flax", None),
        ("https://github.com:8443/google/flax", None),
        ("../../../flax", None),
        ("/srv/flax", None),
        ("ext::sh -c true", None),
    ],
)
def test_only_addresses_on_the_same_github_name_a_repository(address, name):
    assert repository_named_by(address, "acme/mixer", "https://github.com") == name


def test_nested_submodules_and_their_lfs_files_are_fetched_once(
    github, service, hosted, repo, library, canned
):
    inner, outer = library("inner", {"deep.py": "deep"}), library("outer", ATTRIBUTES)
    link(outer, "inner", inner, f"{github.url}/acme/inner")
    outer.commit({"table.bin": stored(outer.hosted, b"table"), "load.py": "open('table.bin')"})
    link(repo, "vendor/outer", outer)

    pull = hosted.open_pull(repo.commit(ran("passed")))
    assert pull.wait_for_check().conclusion == "success"
    served = outer.hosted.served_bytes
    pull.push(repo.commit())
    pull.wait_for_check()

    assert (canned.files["vendor/outer/inner/deep.py"], canned.files["vendor/outer/table.bin"]) == (
        b"deep",
        b"table",
    )
    assert (outer.hosted.served_bytes, github.calls.count("download_lfs")) == (served, 1)


def test_submodule_elsewhere_is_never_asked_for_and_is_a_gap_if_tests_are_due(service, hosted, repo, library):
    with socket.create_server(("127.0.0.1", 0)) as elsewhere:
        link(
            repo, "eigen", library("eigen", DOCS), f"http://127.0.0.1:{elsewhere.getsockname()[1]}/acme/eigen"
        )
        added = hosted.open_pull(repo.commit()).wait_for_check()
        hosted.set_branch("main", "HEAD")
        docs, tests = (
            hosted.open_pull(repo.commit(files)).wait_for_check() for files in (DOCS, ran("passed"))
        )
        hosted.set_branch("main", repo.commit({CONFIG: "submodules: ['*', '!eigen']"}))
        left_out = hosted.open_pull(repo.commit()).wait_for_check()
        elsewhere.setblocking(False)
        with pytest.raises(BlockingIOError):
            elsewhere.accept()

    assert [run.conclusion for run in (added, docs, tests, left_out)] == [
        "neutral",
        "success",
        "neutral",
        "success",
    ]
    assert "`eigen`" in tests.summary and "it is not on http://127.0.0.1" in tests.summary


def test_private_submodule_is_read_only_while_the_operator_lists_it(service, hosted, repo, library, canned):
    link(repo, "core", library("core", {"key.py": "private"}, is_public=False))
    service.restart(env={"RANKSWEEP_PRIVATE_SUBMODULES": "Acme/Core"})
    assert hosted.open_pull(repo.commit()).wait_for_check().conclusion == "success"
    assert canned.files["core/key.py"] == b"private"

    service.restart()
    check = hosted.open_pull(repo.commit()).wait_for_check()

    assert check.conclusion == "neutral" and "RANKSWEEP_PRIVATE_SUBMODULES" in check.summary
    assert "core/key.py" not in canned.files


def test_files_past_a_limit_or_not_as_promised_are_gaps(service, hosted, repo, library, canned):
    service.restart(env={"RANKSWEEP_CHECKOUT_DISK": "100K", "RANKSWEEP_LFS_DISK": "1K"})
    link(repo, "large", library("large", {"zeros": bytes(2**17)}))
    files = {f"tests/{name}.bin": stored(hosted, name.encode() * 9) for name in ("small", "lost", "spoilt")}
    _, lost, spoilt = hosted.lfs
    del hosted.lfs[lost]
    hosted.lfs[spoilt] = b"something else"
    files["tests/large.bin"] = stored(hosted, bytes(1000))

    check = hosted.open_pull(repo.commit(ATTRIBUTES | files | ran("passed"))).wait_for_check()

    assert check.conclusion == "neutral" and canned.files["tests/small.bin"] == b"small" * 9
    for cause in ("RANKSWEEP_CHECKOUT_DISK", "RANKSWEEP_LFS_DISK", "does not exist", "does not match"):
        assert cause in check.summary


def test_lfs_file_that_no_code_names_is_a_gap_only_beside_a_broken_test(service, hosted, repo, canned):
    files = {"media/film.bin": stored(hosted, b"film"), "weights/a.bin": stored(hosted, b"a")}
    hosted.set_branch("main", repo.commit(ATTRIBUTES | files | {"load.py": "Path('weights').glob('*')"}))

    passing, broken = (
        hosted.open_pull(repo.commit(ran(each))).wait_for_check() for each in ("passed", "failed")
    )
    assert (passing.conclusion, broken.conclusion) == (
        "success",
        "neutral",
    ) and "media/film.bin" in broken.summary
    assert canned.files["weights/a.bin"] == b"a" and canned.files["media/film.bin"].startswith(b"version")

    hosted.set_branch("main", repo.commit({CONFIG: "lfs: media/"}))
    hosted.open_pull(repo.commit()).wait_for_check()
    assert canned.files["media/film.bin"] == b"film" and canned.files["weights/a.bin"].startswith(b"version")


@pytest.mark.slow
def test_environment_is_built_with_the_submodules(real_service, hosted, repo, library):
    real_service.restart(env={"RANKSWEEP_PYTHON": "", "UV_OFFLINE": "1"})
    link(repo, "vendor", library("vendor", {"install.sh": "echo the submodule spoke; false"}))
    hosted.set_branch("main", repo.commit({CONFIG: "setup: sh vendor/install.sh"}))

    check = hosted.open_pull(repo.commit(PASSING)).wait_for_check()

    assert "the submodule spoke" in check.summary


@pytest.mark.slow
def test_real_review_reads_both_and_the_base_has_its_own(real_service, hosted, repo, library):
    tests = """
        import os, pathlib
        import vendor.limits

        def devices():
            return 2 if "device_count=2" in os.environ["XLA_FLAGS"] else 1

        def test_submodule():
            assert devices() <= vendor.limits.MOST

        def test_lfs():
            assert devices() <= int(pathlib.Path("most.bin").read_text())
        """
    untouched = {
        "same.bin": stored(hosted, b"same"),
        "test_same.py": "def test_same():\n    open('same.bin')",
    }
    vendor = library("vendor", {"limits.py": "MOST = 2"})
    link(repo, "vendor", vendor)
    base = {CONFIG: BASE[CONFIG] + "fix_budget: 0", "test_limits.py": tests, "most.bin": stored(hosted, b"2")}
    hosted.set_branch("main", repo.commit(ATTRIBUTES | untouched | base))
    vendor.commit({"limits.py": "MOST = 1"})
    link(repo, "vendor", vendor)

    check = hosted.open_pull(repo.commit({"most.bin": stored(hosted, b"1")})).wait_for_check()

    report = Report.model_validate(real_service.jobs[0].outcome["report"])
    assert [(each.level, each.introduced) for each in report.findings] == [("error", True)] * 2, check.summary
    assert [test.id for test in report.tests] == [
        "test_limits.py::test_submodule",
        "test_limits.py::test_lfs",
    ]
