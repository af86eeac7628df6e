"""What the shortcuts save, and the ways in which a count could slip past them."""

from collections import Counter
from pathlib import Path

import pytest

from bot.model import Kind, Report, Status
from bot.policy import CONFIG_PATH
from bot.run.pytest import cores
from tests.conftest import CASES, case_repo, without_wording
from tests.projects import COUNT, failing_above


@pytest.fixture(scope="module")
def diary(tmp_path_factory):
    return tmp_path_factory.mktemp("shortcuts") / "diary"


@pytest.fixture(scope="module")
def report(reviewed, diary):
    return reviewed("shortcuts", DIARY=str(diary))


def test_a_count_that_comes_through_a_fixture_a_cache_or_a_global_is_met(report):
    passing = {test.id.rpartition("::")[2] for test in report.tests if test.outcomes[4] is Status.PASSED}
    assert passing == {
        *("test_blind", "test_blind_after_others_were_turned_back"),
        *("test_leaves_something", "test_needs_it", "test_writes_into_the_tree"),
    }
    assert {finding.kind for finding in report.findings} == {Kind.INDIVISIBLE}
    assert sum(len(finding.tests) for finding in report.findings) == len(report.tests) - len(passing)
    assert report.unchecked == ()


def test_collection_and_tests_that_never_meet_the_count_run_once(report, diary):
    assert Counter(diary.read_text().split()) == {"blind": 1, "blind-later": 1, "hidden-collected": 1}


@pytest.mark.skipif(cores() < 2, reason="one core runs one process at a time")
@pytest.mark.parametrize("ending", ["pass", "open('written', 'w').close()"])
def test_the_counts_run_beside_the_detection_pass_and_leave_out_what_it_settles(repo, tmp_path, ending):
    test = f"""
        import os, time, pytest
        def diary(what): print(what, file=open(os.environ["DIARY"], "a"), flush=True)
        def meet(name): diary(name + os.environ["XLA_FLAGS"][-1])
        @pytest.fixture(scope="class")
        def shared(): yield
        def test_first(): meet("first")
        @pytest.mark.usefixtures("shared")
        class TestMixed:
            def test_second(self): meet("second")
            def test_waits_for_a_count(self):
                for _ in range(1000):
                    if os.path.exists(os.environ["DIARY"]) and "first" in open(os.environ["DIARY"]).read():
                        diary("blind")
                        {ending}
                        return
                    time.sleep(0.02)
                assert False
        def test_last(): meet("last")
    """
    repo.write({"test_it.py": test})
    report = repo.report("--counts", "1,2,4", DIARY=str(tmp_path / "diary"))
    assert [each.outcomes for each in report.tests] == [dict.fromkeys((1, 2, 3, 4), Status.PASSED)] * 4
    ran = Counter((tmp_path / "diary").read_text().split())
    assert set(ran) == {"blind", *(f"{name}{n}" for name in ("first", "second", "last") for n in range(1, 5))}
    if ending == "pass":
        assert set(ran.values()) == {1}


def test_each_fork_has_its_own_folder_for_the_temporary_files_of_absltest(repo, tmp_path):
    test = """
        import os
        from absl import flags
        from absl.testing import absltest
        flags.FLAGS.mark_as_parsed()
        print("collected", file=open(os.environ["DIARY"], "a"), flush=True)
        class Saving(absltest.TestCase):
            def test_it(self):
                assert self.create_tempdir().full_path.startswith(os.environ["TMPDIR"])
    """
    repo.write({"test_it.py": test})
    report = repo.report("--counts", "1,2", DIARY=str(tmp_path / "diary"))
    assert set(report.tests[0].outcomes.values()) == {Status.PASSED}
    assert (tmp_path / "diary").read_text().split() == ["collected"]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n == "shortcuts" else pytest.mark.slow) for n in CASES]
)
def test_without_shortcuts_a_review_says_the_same(tmp_path, name):
    repo, plain = case_repo(tmp_path, name), tmp_path / "plain.yml"
    own = repo.root / CONFIG_PATH
    plain.write_text(f"{own.read_text() if own.exists() else ''}\nshortcuts: false\n")
    env = {"DIARY": str(tmp_path / "diary"), "OUTSIDE": str(tmp_path)}
    report = repo.report("--counts", CASES[name], "--config", str(plain), **env)
    pinned = Path(__file__).parents[1] / "reports" / f"{name}.json"
    assert without_wording(report) == without_wording(Report.model_validate_json(pinned.read_text()))
    if name == "shortcuts":
        ran = Counter((tmp_path / "diary").read_text().split())
        assert ran == {"blind": 3, "blind-later": 3, "hidden-collected": 3}


def test_a_file_that_ends_the_first_process_is_a_gap_at_every_count(repo):
    repo.write(
        {
            "devices.py": COUNT,
            "test_broken.py": "import os\nos._exit(7)\ndef test_it(): ...",
            "test_it.py": failing_above(8),
        }
    )
    (item,) = repo.report("--counts", "1,2").unchecked
    assert (item.what, item.gap, "status 7" in item.why) == ("test_broken.py", True, True)


@pytest.mark.parametrize(
    ("module", "count"),
    [
        ("jax", "jax.device_count()"),
        pytest.param("torch", "torch.cuda.device_count()", marks=pytest.mark.slow),
        pytest.param("torch", "len(os.getenv('CUDA_VISIBLE_DEVICES')) // 2 + 1", marks=pytest.mark.slow),
    ],
)
def test_what_is_imported_before_the_count_is_asked_for_is_imported_once(repo, tmp_path, module, count):
    start = f"import os, {module}\nprint('loading')\n"
    start += "def diary(what): print(what, file=open(os.environ['DIARY'], 'a'), flush=True)\n"
    test = f"from slow import *\nCOUNT = {count}\nimport later\ndef test_it(): diary(COUNT)"
    repo.write(
        {
            "slow.py": start + "diary('imported')",
            "later.py": "",
            "test_it.py": test,
            "test_next.py": "def test_next(): pass",
        }
    )
    report = repo.report("--counts", "1,2,4", DIARY=str(tmp_path / "diary"))
    assert report.verdict == "passed"
    assert sorted((tmp_path / "diary").read_text().split()) == ["1", "2", "3", "4", "imported"]


ASKING_THE_GPU = """
    import os, torch
    print("imported", file=open(os.environ["DIARY"], "a"), flush=True)
    IS_NEW = torch.cuda.device_count() > 0 and torch.cuda.get_device_capability() >= (8, 0)
"""


@pytest.mark.slow
def test_a_module_that_asks_what_the_gpu_can_do_is_imported_once_for_all_counts_and_ranks(repo, tmp_path):
    test = """
        import hardware, os, torch
        def rank_uses(rank, count):
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(count)))
            assert torch.ones(1, device=f"cuda:{count - 1}") and torch.cuda.device_count() == count
        def test_it():
            torch.multiprocessing.spawn(rank_uses, (torch.cuda.device_count(),), 1)
    """
    repo.write({"hardware.py": ASKING_THE_GPU, "test_it.py": test})
    report = repo.report("--counts", "1,2", DIARY=str(tmp_path / "diary"))
    assert set(report.tests[0].outcomes.values()) == {Status.PASSED}
    assert (tmp_path / "diary").read_text().split() == ["imported"]


@pytest.mark.slow
def test_a_rank_whose_own_imports_would_not_start_cuda_can_still_hide_devices(repo, tmp_path):
    worker = """
        import os, torch
        def hides(rank):
            os.environ["CUDA_VISIBLE_DEVICES"] = "0"
            assert torch.cuda.device_count() == 1
    """
    test = "import hardware, torch, worker\ndef test_it(): torch.multiprocessing.spawn(worker.hides, (), 1)"
    repo.write({"hardware.py": ASKING_THE_GPU, "worker.py": worker, "test_it.py": test})
    report = repo.report("--counts", "1,2", DIARY=str(tmp_path / "diary"))
    assert set(report.tests[0].outcomes.values()) == {Status.PASSED}


def test_a_line_that_only_asks_torch_for_any_device_may_still_use_a_second_one(repo):
    test = "import torch\ndef test_it(): torch.cuda.device_count() > 0 and torch.ones(1, device='cuda:2')"
    repo.write({"test_it.py": test})
    outcomes = repo.report("--counts", "1,2,4").tests[0].outcomes
    assert outcomes[4] is Status.PASSED is not outcomes[2]


@pytest.mark.slow
def test_libraries_that_go_through_all_variables_do_not_learn_the_count(repo, tmp_path):
    # fsspec looks for its settings in this way as it loads, and `platform` passes them on to `file python`.
    test = "def test_it(): print(1, file=open(os.environ['DIARY'], 'a'), flush=True)"
    repo.write({"test_it.py": f"import os, torch, fsspec, platform\nplatform.architecture()\n{test}"})
    assert repo.report("--counts", "1,2,4", DIARY=str(tmp_path / "diary")).verdict == "passed"
    assert (tmp_path / "diary").read_text() == "1\n"


def test_an_expected_failure_is_not_started_again_as_ranks(repo, tmp_path):
    test = """
        import os, pytest
        @pytest.mark.xfail
        def test_it():
            print(os.getenv("RANK"), file=open(os.environ["DIARY"], "a"), flush=True)
            assert False
    """
    repo.write({"test_it.py": test})
    repo.report("--counts", "1,2", DIARY=str(tmp_path / "diary"))
    assert set((tmp_path / "diary").read_text().split()) == {"None"}


@pytest.mark.slow
@pytest.mark.parametrize(("shortcuts", "is_shared"), [("true", True), ("false", False)])
def test_programs_share_an_mlir_context_unless_a_test_lowers_them_itself(repo, shortcuts, is_shared):
    test = f"""
        import jax
        from jax._src.interpreters import mlir

        def test_it():
            contexts = []
            primitive = jax._src.core.Primitive("same")
            primitive.def_abstract_eval(lambda x: x)
            mlir.register_lowering(primitive, lambda at, x: contexts.append(at.module_context.context) or [x])
            assert [jax.jit(lambda x: primitive.bind(x) + n)(1) for n in (1, 2)] == [2, 3]
            jax.jit(primitive.bind).lower(1)
            first, second, own = contexts
            assert (first is second, first is own) == ({is_shared}, False)
    """
    repo.write({"test_it.py": test, CONFIG_PATH: f"shortcuts: {shortcuts}"})
    assert repo.report("--counts", "1,2").verdict == "passed"


@pytest.mark.slow
def test_a_changed_module_that_a_test_imports_late_does_not_end_the_shared_import(repo, tmp_path):
    library = "import jax\ndef share(n):\n    return n {} jax.device_count()\n"
    test = """
        import os, jax
        print("imported", file=open(os.environ["DIARY"], "a"), flush=True)

        def test_it():
            import library
            assert library.share(24)
    """
    repo.commit({"library.py": library.format("/"), "test_it.py": test})
    repo.write({"library.py": library.format("*")})
    report = repo.report("--base", "HEAD", "--counts", "1,2,4", DIARY=str(tmp_path / "diary"))
    assert [each.devices for each in report.coverage] == [4]
    assert (tmp_path / "diary").read_text().split() == ["imported"]


@pytest.mark.slow
@pytest.mark.skipif(cores() != 2, reason="it keeps exactly two cores busy")
def test_the_last_count_starts_while_the_others_hold_the_cores(repo, tmp_path):
    test = """
        import os, pathlib, time
        from devices import count

        def test_it():
            started = pathlib.Path(os.environ["DIARY"])
            if count() == 8:
                started.touch()
            assert count() == 1 or any(time.sleep(0.02) or started.exists() for _ in range(1000))
    """
    repo.write({"devices.py": COUNT, "test_it.py": test, CONFIG_PATH: "probe_counts: []"})
    report = repo.report("--counts", "1,2,4,8", DIARY=str(tmp_path / "diary"))
    assert report.tests[0].outcomes == dict.fromkeys((1, 2, 4, 8), Status.PASSED)
