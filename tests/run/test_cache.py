"""A second check reruns what an edit can have touched, and says the same as a first one would."""

import os
import re
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from bot.analysis.cache import Folder
from bot.analysis.codebase import Codebase
from bot.model import Status
from bot.policy import Policy, Script
from bot.render.words import headline
from bot.run.interpreter import Interpreter
from bot.run.speedups.cache.outcomes import OutcomeCache
from bot.run.topology import Topology, plain
from bot.selection.entries import PytestEntry, ScriptEntry
from tests.conftest import Repo
from tests.projects import COUNT
from tests.run.running import statuses, survey

LIBRARY = """
    import functools
    import threading

    LIMIT = 1
    HOOKS = []


    def unused():
        return "unused"


    def rare():
        return "rare"


    def inner():
        return "inner"


    @functools.cache
    def remembered():
        return inner()


    def plain(flag=False):
        return rare() if flag else "plain"


    @HOOKS.append
    def hook():
        return "hook"


    def in_child():
        assert "child"


    class Sized:
        def __len__(self):
            return len("sized")


    class Worker(threading.Thread):
        def run(self):
            self.result = "worked"
"""
TESTS = """
    import glob
    import multiprocessing
    import os
    from pathlib import Path

    import library
    import pytest


    @pytest.fixture(scope="module")
    def shared():
        return "shared"


    def test_plain():
        assert library.plain()


    def test_fills_the_cache():
        assert library.remembered()


    def test_hits_the_cache():
        assert library.remembered()


    def test_makes_the_fixture(shared):
        assert shared


    def test_shares_the_fixture(shared):
        assert shared


    def test_indirect():
        assert library.HOOKS[0]() and len(library.Sized())


    def test_reads():
        assert Path("words.md").read_text() and glob.glob("listed/*")
        assert Path(os.environ["OUTSIDE"]).read_text()


    def test_forks():
        child = multiprocessing.get_context("fork").Process(target=library.in_child)
        child.start()
        child.join()
        assert child.exitcode == 0


    def test_names_a_method():
        library.Worker().run()


    def test_has_a_library_call_it():
        (worker := library.Worker()).start()
        worker.join()
        assert worker.result


    def test_broken():
        assert not "broken"
"""
FILES = {
    "library.py": LIBRARY,
    "test_it.py": TESTS,
    "test_other.py": "def test_other():\n    assert 'other'\n",
    "test_skipped.py": "import pytest\n\npytest.importorskip('absent')\n",
    "never_loaded.py": "",
    "table.bin": "1",
    "words.md": "words",
    "listed/a.md": "",
    "README.md": "",
}
ENTRIES = [PytestEntry("test_it.py"), PytestEntry("test_other.py"), PytestEntry("test_skipped.py")]
POLICY = Policy(counts=(1, 2, 4), probe_counts=())
ALL = "all"


class Project:
    def __init__(self, folder):
        self.folder, self.repo = folder, Repo(folder / "repo")
        self.policy = POLICY.model_copy(
            update={"env": {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OUTSIDE": str(folder / "outside")}}
        )
        (folder / "outside").write_text("outside")
        self.repo.commit(FILES)

    def outcomes(self, policy=None):
        cache = Folder(self.folder / "cache")
        return OutcomeCache(cache, Codebase(self.repo.root), Path(sys.executable), policy or self.policy, ())

    def survey(self, cached=True):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RANKSWEEP_CACHE", str(self.folder / "cache") if cached else "off")
            return survey(self.repo.root, ENTRIES, self.policy)

    def edit(self, path, old, new):
        file = self.repo.root / path
        file.write_text(file.read_text().replace(old, new) if old else new)

    def due(self, policy=None):
        """The tests that would run, less the one that always does."""
        run = self.outcomes(policy).recall(ENTRIES, plain(POLICY.counts))[0].runs[Topology(1)]
        names = {test.partition("::test_")[2] for test in self.first.defined.keys() - run.tests.keys()}
        assert "broken" in names
        return ALL if len(names) >= len(self.first.defined) - 1 else names - {"broken"}


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        project = Project(tmp_path_factory.mktemp("cached"))
        (project.folder / "packages").mkdir()
        patch.setenv("PYTHONPATH", str(project.folder / "packages"))
        project.first = project.survey()
        shutil.copytree(project.folder / "cache", project.folder / "saved")
        yield project


@pytest.fixture
def project(checked):
    yield checked
    checked.repo.git("checkout", "-q", ".")
    checked.repo.git("clean", "-qfd")
    shutil.rmtree(checked.folder / "cache")
    shutil.copytree(checked.folder / "saved", checked.folder / "cache")


@pytest.mark.parametrize(
    ("path", "old", "new", "due"),
    [
        ("README.md", "", "prose", set()),
        ("never_loaded.py", "", "x = 1", set()),
        ("brand_new.py", "", "x = 1", set()),
        ("library.py", "LIMIT = 1", "# A comment.\nLIMIT = (\n    1\n)", set()),
        ("library.py", '"unused"', "0", set()),
        ("library.py", '"rare"', "0", set()),
        ("library.py", '"plain"', "0", {"plain"}),
        ("library.py", '"inner"', "0", {"fills_the_cache", "hits_the_cache"}),
        ("library.py", '"child"', "0", {"forks"}),
        ("test_it.py", '"shared"', "0", {"makes_the_fixture", "shares_the_fixture"}),
        ("test_it.py", "library.plain()", "library.plain(True)", {"plain"}),
        ("test_other.py", "'other'", "0\n\n\ndef test_more():\n    pass", {"other"}),
        ("library.py", '"hook"', "0", ALL),
        ("library.py", '"worked"', "0", ALL),
        ("library.py", '"sized"', "''", ALL),
        ("library.py", "LIMIT = 1", "LIMIT = True", ALL),
        ("library.py", "flag=False", "flag=True", ALL),
        ("library.py", 'return "unused"', "nonlocal absent", ALL),
        ("library.py", 'return "unused"', "yield", ALL),
        ("words.md", "", "", ALL),
        ("listed/b.md", "", "", ALL),
        ("table.bin", "", "2", ALL),
        ("conftest.py", "", "", ALL),
        ("pytest.ini", "", "", ALL),
        ("absent.py", "", "", ALL),
        ("selectors.py", "", "", ALL),
    ],
)
def test_an_edit_reruns_what_it_can_have_touched(project, path, old, new, due):
    project.edit(path, old, new)
    assert project.due() == due


def test_another_environment_reruns_everything(project, monkeypatch):
    assert project.due(project.policy.model_copy(update={"pytest_args": ("-O",)})) == ALL
    with monkeypatch.context() as patch:
        patch.setenv("JAX_ENABLE_X64", "1")
        assert project.due() == ALL
    outside = project.folder / "outside"
    before = outside.stat()
    os.utime(outside, (0, 0))
    assert project.due() == ALL
    os.utime(outside, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert project.due() == set()


def test_installing_a_package_reruns_everything(project):
    (installed := project.folder / "packages/new-1.0.dist-info").mkdir()
    assert project.due() == ALL
    installed.rmdir()
    assert project.due() == set()


def test_files_with_nothing_to_run_start_no_process(project):
    assert [entry.path for entry in project.outcomes().recall(ENTRIES, plain(POLICY.counts))[1]] == [
        "test_it.py"
    ]


def test_a_second_check_says_what_a_first_would_with_lines_moved(project):
    def said(grid):
        rows = {name: grid.row(name) for name in (*grid.defined, "test_skipped.py")}
        ended = {name: [(result.status, result.why) for result in row.values()] for name, row in rows.items()}
        return list(grid.defined.items()), ended, grid.code_run_by(grid.defined)

    project.edit("library.py", '"unused"', '(\n        "longer"\n    )')
    project.edit("library.py", '"plain"', "0")
    project.edit("test_it.py", "import glob", "# Moved down.\nimport glob")
    second = project.survey()
    assert second.row("test_it.py::test_plain")[Topology(4)].status is Status.FAILED
    assert second.row("test_it.py::test_indirect")[Topology(4)].reused
    for new, uncached in zip(said(second), said(project.survey(cached=False)), strict=True):
        assert new == uncached


def test_a_damaged_cache_is_a_miss(project):
    for number, file in enumerate(sorted((project.folder / "cache/outcomes").iterdir())):
        file.write_bytes(file.read_bytes()[:number])
    assert project.due() == ALL


def test_the_least_recently_used_go_first(tmp_path):
    folder = Folder(tmp_path, limit=250_000)
    for key in "abc":
        folder.write(key, os.urandom(100_000))
        for file in (tmp_path / "outcomes").iterdir():
            os.utime(file, (0, file.stat().st_mtime - 10))
    folder.read("a")
    folder.prune()
    assert [key for key in "abc" if folder.read(key)] == ["a", "c"]


def test_the_command_uses_the_folder_that_it_is_given(repo, tmp_path):
    repo.commit({"test_it.py": "def test_it():\n    pass\n"})
    reports = [repo.report("test_it.py", RANKSWEEP_CACHE=str(tmp_path / "cache")) for _ in range(2)]
    assert [report.tests[0].cached for report in reports] == [False, True]
    assert reports[0].tests[0].outcomes == reports[1].tests[0].outcomes
    assert ["(1 cached)" in headline(report) for report in reports] == [False, True]


@pytest.fixture(scope="module")
def interpreter():
    """One import of pytest for many sweeps."""
    with Interpreter(Path(sys.executable)) as started:
        yield started


def set_version(database):
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("pragma user_version = 1")


@pytest.mark.parametrize(
    ("holds", "change"),
    [
        ("ctypes.CDLL('build/libc.so')", lambda root: (root / "build/libc.so").unlink()),
        ("not os.system('build/tool')", lambda root: (root / "build/tool").write_text("exit 1")),
        ("not os.system('sh ' + ELSEWHERE + '/tool')", lambda root: (root / "../tool").write_text("exit 1")),
        (
            "sqlite3.connect(ELSEWHERE + '/db').execute('pragma user_version').fetchone() == (0,)",
            lambda root: set_version(root / "../db"),
        ),
        ("not os.path.exists(ELSEWHERE + '/flag')", lambda root: (root / "../flag").touch()),
        ("not os.path.exists('fl' + 'ag.md')", lambda root: (root / "flag.md").touch()),
        ("not local", lambda root: (root / "local.py").touch()),
        ("not glob.glob('fl' + 'ag.md')", lambda root: (root / "flag.md").touch()),
        (
            "not subprocess.call([sys.executable, '-c', 'import sizes; exit(sizes.rest())'])",
            lambda root: (root / "sizes.py").write_text("def rest(): return 1"),
        ),
    ],
    ids=[
        *("library", "program", "program elsewhere", "database", "file elsewhere", "new file", "new module"),
        *("plain pattern", "code in a string"),
    ],
)
def test_no_pass_is_reused_after_a_change_that_git_or_python_does_not_see(
    repo, tmp_path, monkeypatch, interpreter, holds, change
):
    test = f"""
        import ctypes, glob, os, sizes, sqlite3, subprocess, sys
        try:
            import local
        except ImportError:
            local = None
        ELSEWHERE = {str(tmp_path)!r}

        def test_it():
            assert {holds}

        def test_names_it():
            sizes.rest()
    """
    repo.write({"sizes.py": "def rest(): return 0"})
    repo.commit(
        {"test_it.py": test, ".gitignore": "build\nlocal.py", "build/tool": "", "../tool": "", "../db": ""}
    )
    (repo.root / "build/tool").chmod(0o755)
    (repo.root / "build/libc.so").symlink_to(
        re.search(r"/\S*/libc[.-]\S*", Path("/proc/self/maps").read_text())[0]
    )
    monkeypatch.setenv("RANKSWEEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def status():
        grid = survey(repo.root, ENTRIES[:1], Policy(counts=(1,)), started=interpreter)
        return grid.row("test_it.py::test_it")[Topology(1)].status

    assert status() is Status.PASSED
    change(repo.root)
    assert status() is Status.FAILED


@pytest.mark.slow
def test_a_kept_failure_is_confirmed_by_every_check_and_forgotten_once_it_is_not(repo, tmp_path):
    test = f"""
        import os

        import devices
        import numpy as np

        def test_it():
            count = devices.count()
            print(count, file=open(os.path.join({str(tmp_path)!r}, "ran"), "a"))
            # The cache cannot see this.
            np.split(np.ones(int(os.readlink({str(tmp_path / "size")!r}))), count)
    """
    repo.commit({"devices.py": COUNT, "test_it.py": test})
    (tmp_path / "size").symlink_to("1")

    def check(**env):
        (tmp_path / "ran").write_text("")
        env = {"RANKSWEEP_CACHE": str(tmp_path / "cache"), **env}
        return repo.report("test_it.py", "--counts", "1,2,4", **env), (tmp_path / "ran").read_text().split()

    (first,) = check()[0].findings
    repo.write({"test_it.py": "# Moved down.\n" + (repo.root / "test_it.py").read_text()})
    second, ran = check()
    assert (ran, second.findings[0].line) == (["2"], first.line + 1)
    assert second.findings == check(RANKSWEEP_CACHE="off")[0].findings

    (tmp_path / "size").unlink()
    (tmp_path / "size").symlink_to("4")
    third, ran = check()
    assert (ran, third.findings) == (["2", "4"], ())
    assert "flaky" in third.unchecked[0].why
    fourth, ran = check()
    assert (sorted(ran), fourth.findings, fourth.unchecked) == (["1", "2", "3", "4"], (), ())


@pytest.mark.parametrize(("hook", "is_reused"), [("collection_modifyitems", True), ("configure", False)])
def test_git_may_choose_the_tests_and_do_nothing_else(
    repo, tmp_path, monkeypatch, interpreter, hook, is_reused
):
    conftest = f"import subprocess\ndef pytest_{hook}(): subprocess.run(['git', 'version'])"
    repo.commit({"conftest.py": conftest, "test_it.py": "def test_it(): pass"})
    monkeypatch.setenv("RANKSWEEP_CACHE", str(tmp_path / "cache"))
    grids = [survey(repo.root, ENTRIES[:1], Policy(counts=(1,)), started=interpreter) for _ in range(2)]
    assert [grid.row("test_it.py::test_it")[Topology(1)].reused for grid in grids] == [False, is_reused]


@pytest.mark.parametrize(
    ("run", "prepare", "is_reused"),
    [
        ("python train.py {out}/rows", "cp rows.txt {out}/rows", False),
        ("sh -c 'python train.py rows.md < rows.txt' {count}", None, False),
        ("python train.py {out}/rows", "python make.py {out}/rows < rows.txt", False),
        ("python train.py {out}/rows", "mkdir -p {out}/more && python3 make.py {out}/rows", True),
    ],
)
def test_a_script_is_reused_only_if_python_reads_all_that_its_commands_do(
    repo, tmp_path, monkeypatch, interpreter, run, prepare, is_reused
):
    files = {"train.py": "import sys\nopen(sys.argv[1])", "make.py": "import sys\nopen(sys.argv[1], 'w')"}
    repo.commit({**files, "rows.txt": "1", "rows.md": ""})
    monkeypatch.setenv("RANKSWEEP_CACHE", str(tmp_path / "cache"))
    entry = ScriptEntry("script:train", script=Script(run=run, prepare=prepare, steps=0), main="train.py")

    def result():
        return survey(repo.root, [entry], Policy(counts=(1,)), started=interpreter).row(entry.test)[
            Topology(1)
        ]

    assert result().status is Status.PASSED
    repo.write({"rows.txt": "2"})
    assert result().reused is is_reused


def test_an_edited_doctest_runs_again(repo, tmp_path, monkeypatch, interpreter):
    monkeypatch.setenv("RANKSWEEP_CACHE", str(tmp_path / "cache"))
    policy = Policy(counts=(1,), pytest_args=("--doctest-modules",))
    for answer, status in ((2, Status.PASSED), (3, Status.FAILED)):
        repo.write({"test_it.py": f"def helper():\n    '''\n    >>> 1 + 1\n    {answer}\n    '''\n"})
        grid = survey(repo.root, ENTRIES[:1], policy, started=interpreter)
        assert statuses(grid) == {"test_it.py::test_it.helper": [status]}
