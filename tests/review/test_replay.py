"""Real PyTorch, JAX and NumPy, on the project in tests/cases/replay."""

import sqlite3
from contextlib import closing

import pytest

from bot.model import Basis, Kind, Level, Status
from tests.projects import review


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    return tmp_path_factory.mktemp("outside")


@pytest.fixture(scope="module")
def report(reviewed, outside):
    return reviewed("replay", OUTSIDE=str(outside))


@pytest.mark.parametrize(
    ("name", "source", "words"),
    [
        ("list_share", "len(items) //", "`items` of length 8 and 3 ranks, no rank gets positions 6 and 7"),
        ("all_shares", "x.shape[1] //", "`x` of length 25 on axis 1 and 2 ranks, no rank gets position 24"),
        ("packed", "torch.diff", "(sequences of 4 and 8) and 8 ranks, no rank gets any of the 12 positions"),
        ("clamped", "math.ceil", "length 10 and 4 ranks, several ranks get positions 7 and 8"),
        ("batch_share", "// world_size", "`batch.ids` of length 8 on axis 0 and 3 ranks"),
        ("weak_guard", "// (2 * world_size)", "length 50 and 2 ranks, no rank gets positions 24 and 25"),
        ("bounds", "num_samples //", "`num_samples` of length 10 and 3 ranks, no rank gets position 9"),
        ("asks_the_group", "get_world_size", "no rank gets positions 6 and 7"),
        ("stacked", "len(x) // n", "length 25 and 2 ranks, no rank gets position 24"),
        ("logged", "len(items) //", "length 4 and 3 ranks, no rank gets position 3"),
        ("versioned", "len(items) //", "length 4 and 3 ranks, no rank gets position 3"),
        ("sampler", "len(dataset) //", "no rank gets positions 6 and 7"),
        ("splitter", "// self.parts", "length 16 on axis 1 and 3 ranks, no rank gets position 15"),
        ("layers_of", "num_layers //", "`config.num_layers` of length 4 and 3 ranks"),
        ("configured", "/ self.dp_size", "length 16 and 3 ranks, no rank gets position 15"),
        (
            "rounds",
            "range(self.world_size)",
            "`self.corpus` of length 21 and 2 ranks, no rank gets position 20",
        ),
        ("indices", "// self.peers", "`self.dataset` of length 11 and 2 ranks, no rank gets position 10"),
    ],
)
def test_a_loss_is_reproduced_at_the_division(report, name, source, words):
    (found,) = [finding for finding in report.findings if f"test_shares.py::test_{name}" in finding.tests]
    assert (found.kind, found.evidence, found.level) == (
        Kind.DROPPED_TOKENS,
        Basis.REPRODUCED,
        Level.ERROR,
    )
    assert (found.path, found.failing_counts) == ("faulty.py", (2, 3, 4, 8))
    assert source in found.source
    assert words in found.message


def test_a_context_manager_of_a_shared_state_is_entered_for_every_rank(report):
    (found,) = [finding for finding in report.findings if "test_shares.py::test_own_part" in finding.tests]
    assert "math.ceil" in found.source
    assert "length 4 and 3 ranks, several ranks get position 3" in found.message


def test_padding_refusing_replicating_and_declared_dropping_are_no_findings(report):
    assert len(report.findings) == 18


def test_replay_changes_no_outcome(report):
    assert {status for test in report.tests for status in test.outcomes.values()} == {Status.PASSED}


def test_replay_has_no_effect_outside_the_process(report, outside):
    assert {log.read_text() for log in outside.glob("logged-*/log")} == {"called\n"}
    folders = list(outside.glob("effects-*"))
    assert folders
    for folder in folders:
        assert {file.name for file in folder.iterdir()} == {"0-of-2.pt", "calls.db"}
        with closing(sqlite3.connect(folder / "calls.db")) as database:
            assert database.execute("select * from calls").fetchall() == [(2,)]


def test_what_could_not_be_replayed_is_listed(report):
    reasons = {item.what.rpartition("::")[2]: item.why for item in report.unchecked}
    assert "`removing` was not replayed: it calls os.remove" in reasons["test_effects"]
    assert "`saving` was not replayed" in reasons["test_effects"]
    assert "more than 1048576 elements" in reasons["test_too_large"]


def test_copies_of_an_input_that_is_shorter_than_the_count_are_no_shares(repo):
    library = "import numpy\ndef tiled(x, axis_size): return numpy.stack([x] * axis_size)"
    test = "import numpy, library\ndef test_it(): assert library.tiled(numpy.arange(2), 5).shape == (5, 2)"
    repo.write({"library.py": library, "test_it.py": test})
    assert repo.report("--counts", "1,2").verdict == "passed"


def test_what_one_rank_leaves_out_too_is_not_lost_to_the_count(repo):
    library = """
        def batches(items, rank, world_size):
            return items[: len(items) // 8 * 8][rank::world_size]
    """
    test = "import library\ndef test_it(): assert library.batches([*range(16)], 1, 2) == [*range(1, 16, 2)]"
    repo.write({"library.py": library, "test_it.py": test})
    report = repo.report("--counts", "1,2")
    assert (report.verdict, report.coverage[0].judged_by) == ("passed", ("assertions", "replay"))


@pytest.mark.slow
def test_a_store_among_the_tests_garbage_does_not_hold_up_the_replay(repo):
    library = """
        import gc

        def share(items, rank, world_size):
            gc.collect()
            each = len(items) // world_size
            return items[rank * each : (rank + 1) * each]
    """
    test = """
        import gc, torch.distributed as dist
        from library import share

        def test_it():
            assert share([*range(8)], 0, 1)
            gc.disable()
            cycle = [dist.TCPStore("localhost", 0, 1, True)]
            cycle.append(cycle)
    """
    repo.write({"library.py": library, "test_it.py": test, ".github/ranksweep.yml": "budget: 30"})
    (found,) = repo.report("test_it.py", "--counts", "1,2").findings
    assert (found.line, found.evidence) == (5, "reproduced")


ASSIGNING = """
    def assign(costs, worker_groups, world_size):
        loads, owners = [0.0] * world_size, {}
        for layer, own in costs.items():
            group = min(worker_groups, key=lambda ranks: sum(loads[each] for each in ranks))
            for name, cost in own.items():
                owner = owners.setdefault(layer, {})[name] = min(group, key=lambda each: loads[each])
                loads[owner] += cost
        return owners
"""


@pytest.mark.slow
def test_ranks_that_a_function_chooses_are_not_taken_for_positions_in_the_list_of_ranks(repo):
    test = """
        from balance import assign

        def test_it():
            costs = {layer: dict.fromkeys("qkvo", 1.0) for layer in "ab"}
            owners = assign(costs, [[0, 2, 4, 6], [1, 3, 5, 7]], 8)
            assert owners["b"] == {"q": 1, "k": 3, "v": 5, "o": 7}
    """
    repo.write({"balance.py": ASSIGNING, "test_it.py": test})
    assert repo.report("--counts", "1,2,8").findings == ()


SHUFFLING = """
    import random
    import numpy, torch

    def strided(items, rank, world_size, seed=0):
        order = list(items)
        random.Random(seed + rank).shuffle(order)
        return order[rank::world_size]

    def blocks(rows, rank, world_size):
        rng = numpy.random.default_rng([7, rank])
        return numpy.array_split(rows[rng.permutation(len(rows))], world_size)[rank]

    class Sampler:
        def __init__(self, dataset, rank, world_size):
            self.dataset, self.rank, self.world_size = dataset, rank, world_size
            self.seed = 1 + rank

        def __iter__(self):
            order = torch.randperm(len(self.dataset), generator=torch.Generator().manual_seed(self.seed))
            return iter(order[self.rank :: self.world_size].tolist())

    class Batches:
        def __init__(self, dataset, rank, world_size):
            self.dataset, self.rank, self.world_size = dataset, rank, world_size

        def __iter__(self):
            order = random.Random(2 + self.rank).sample(range(len(self.dataset)), len(self.dataset))
            batches = [order[at : at + 3] for at in range(0, len(order), 3)]
            return iter(batches[self.rank :: self.world_size])

    def drawn(rows, rank, world_size):
        return rows[numpy.random.default_rng(rank).permutation(len(rows))[: len(rows) // world_size]]

    def shuffled_after(items, rank, world_size):
        share = items[rank::world_size]
        return random.Random(rank).sample(share, len(share))

    def seeded_outside(items, rank, world_size):
        return random.sample(items, len(items))[rank::world_size]
"""


def test_shares_of_shuffles_that_are_seeded_by_rank_are_told_from_samples(repo):
    test = """
        import numpy
        from library import *

        class Texts:
            def __init__(self, length): self.length = str(length)
            def __len__(self): return int(self.length)
            def __getitem__(self, index): return "text"

        def test_lists():
            for share in strided, shuffled_after, seeded_outside:
                assert sorted(share([*range(10)], 0, 1)) == [*range(10)]

        def test_arrays():
            for share in blocks, drawn:
                assert len(share(numpy.zeros((12, 3)), 1, 2)) == 6

        def test_sampler():
            assert len([*Sampler(Texts(21), 0, 1)]) == 21
            assert len([*Batches(Texts(21), 0, 1)]) == 7
    """
    repo.write({"library.py": SHUFFLING, "test_it.py": test})
    findings = repo.report("--counts", "1,2").findings
    assert sorted(each.source.strip() for each in findings) == [
        "order = random.Random(2 + self.rank).sample(range(len(self.dataset)), len(self.dataset))",
        "random.Random(seed + rank).shuffle(order)",
        "rng = numpy.random.default_rng([7, rank])",
        "self.seed = 1 + rank",
    ]
    assert all("Shuffle with the same seed on all ranks" in each.message for each in findings)


@pytest.mark.slow
@pytest.mark.parametrize("step", ["dist.all_reduce(torch.ones(1))", "model(torch.ones(1)).backward()"])
def test_a_replay_does_not_wait_for_the_threads_of_a_group_that_outlives_the_tests(repo, step):
    library = f"""
        import torch, torch.distributed as dist

        def share(items, rank, world_size):
            return items[rank * (each := len(items) // world_size) : (rank + 1) * each]

        def totals(model, items, rank, world_size):
            for item in items[rank::world_size]:
                {step}
                yield item
    """
    test = """
        import pytest, torch, torch.distributed as dist
        from library import *

        @pytest.fixture(scope="session", autouse=True)
        def group():
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)

        def test_totals():
            model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
            torch.optim.SGD(model.parameters())
            assert list(totals(model, [1, 2, 3, 4], 0, 1)) == [1, 2, 3, 4]

        def test_share():
            assert share([1, 2, 3, 4], 0, 2) == [1, 2]
    """
    repo.write({"library.py": library, "test_it.py": test, ".github/ranksweep.yml": "budget: 60"})
    report = repo.report("--counts", "1,2")
    assert [each.evidence for each in report.findings] == [Basis.REPRODUCED]
    assert not [each for each in report.unchecked if "budget" in each.why or "replay" in each.why]


def test_a_stream_with_no_end_is_given_up_before_the_time_limit(repo):
    library = """
        import itertools, time

        def stream(rows, rank, world_size):
            for row in itertools.cycle(rows[rank::world_size]):
                time.sleep(0.0005)
                yield row
    """
    test = (
        "import numpy, library\n\ndef test_it():\n    next(library.stream(numpy.ones((24, 16, 16)), 0, 2))\n"
    )
    repo.write({"library.py": library, "test_it.py": test})
    report = repo.report("--counts", "1,2")
    assert (report.findings, [each.why for each in report.unchecked if "replay" in each.why]) == ((), [])


@pytest.mark.slow
def test_a_replay_that_waits_in_native_code_is_ended_and_listed(repo):
    library = """
        import ctypes, signal

        def share(items, rank, world_size):
            if world_size > 2:
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
                ctypes.CDLL(None).sleep(200)
            return items[rank::world_size]
    """
    test = "import library\n\ndef test_it():\n    assert library.share([1, 2, 3, 4], 0, 2) == [1, 3]\n"
    repo.write({"library.py": library, "test_it.py": test})
    reasons = [each.why for each in repo.report("--counts", "1,4").unchecked]
    assert "its calls were not replayed: the process ended first" in reasons


@pytest.mark.parametrize(
    ("library", "call"),
    [
        (
            """
            def share(stream, world_size, batch_size):
                items = [item for _, item in stream[batch_size % world_size :]]
                return [items[rank::world_size] for rank in range(world_size)]
            """,
            "[(1, item) for item in (*range(8), *range(100, 124))], 2, 4",
        ),
        (
            """
            def share(rows, world_size):
                ranks = range(max(3, world_size))
                return [item for _, row in zip(ranks, rows, strict=True) for item in row]
            """,
            "[[10, 11, 12], [13, 14, 15], [16, 17, 18]], 2",
        ),
        (
            """
            def share(source, options):
                assert options["rank"] < options["world_size"]
                return source["items"][options["rank"] :: options["world_size"]]
            """,
            "dict(items=[*range(8)], world_size=3), dict(rank=0, world_size=3)",
        ),
    ],
    ids=[
        "a size among the indices of longer data",
        "a row as long as the list of rows",
        "a copy of the count",
    ],
)
def test_what_only_happens_to_match_is_not_taken_for_the_data_or_the_count(repo, library, call):
    test = f"import library\n\ndef test_it():\n    assert library.share({call})\n"
    repo.write({"library.py": library, "test_it.py": test})
    assert repo.report("--counts", "1,2,4").findings == ()


def test_shares_may_overlap_where_exact_fractions_do_or_to_be_equal(repo):
    library = """
        from math import ceil

        def touched(items, rank, world_size):
            return items[len(items) * rank // world_size : ceil(len(items) * (rank + 1) / world_size)]

        def rounded_up(items, rank, world_size):
            return items[rank * (len(items) // world_size) :][: ceil(len(items) / world_size)]

        def evened_out(items, rank, world_size):
            return items[::-1][len(items) * rank // world_size :][: ceil(len(items) / world_size)]
    """
    test = """
        from library import *

        def test_it():
            assert touched([*range(8)], 0, 2) == rounded_up([*range(8)], 0, 2)
            assert evened_out([*range(8)], 1, 2) == [3, 2, 1, 0]
    """
    repo.write({"library.py": library, "test_it.py": test})
    assert [each.line for each in repo.report("--counts", "1,2,4").findings if each.level == "error"] == [7]


def test_positions_may_be_padded_by_counting_on(repo):
    library = """
        import numpy

        def share(positions, rank, world_size):
            more = positions[:, -1:] + 1 + numpy.arange(-positions.shape[1] % world_size)
            return numpy.split(numpy.hstack([positions, more]), world_size, axis=1)[rank]
    """
    test = "import library, numpy\n\ndef test_it():\n    library.share(numpy.tile(range(8), (3, 1)), 0, 2)\n"
    repo.write({"library.py": library, "test_it.py": test})
    report = repo.report("--counts", "1,2,4", "library.py")
    assert (report.findings, "replay" in report.coverage[0].judged_by) == ((), True)


def test_a_tests_own_reference_is_not_judged_but_the_library_behind_its_helper_is(repo):
    share = "def share(items, rank, world_size):\n"
    share += "    return items[rank * (each := len(items) // world_size) : (rank + 1) * each]\n"
    test = """
    def through(items, rank, world_size):
        return library.share(items, rank, world_size)

    def test_it():
        assert through([1, 2, 3, 4], 0, 2) == share([1, 2, 3, 4], 0, 2)
    """.replace("\n    ", "\n")
    repo.write({"library.py": share, "test_it.py": f"import library\n{share}{test}"})
    assert [str(each.location) for each in repo.report("--counts", "1,2").findings] == ["library.py:2"]


def test_a_remainder_that_is_kept_announced_refused_or_replicated_is_not_lost(repo):
    library = """
        import logging

        def _cut(items, rank, world_size):
            return items[rank : len(items) // world_size * world_size : world_size]

        class Dealer:
            def __init__(self):
                self.rank, self.world_size, self.held = 0, 2, []

            def carried(self, items):
                items = self.held + items
                self.held = items[len(items) - len(items) % self.world_size :]
                return _cut(items, self.rank, self.world_size)

            def remembered(self, items):
                self.held = items
                return _cut(items, self.rank, self.world_size)

        def set_aside(items, rank, world_size, rest):
            rest += items[len(items) - len(items) % world_size :]
            return _cut(items, rank, world_size)

        def logged(items, rank, world_size):
            logging.getLogger("data").info("Dropping %d samples", len(items) % world_size)
            return _cut(items, rank, world_size)

        def printed(items, rank, world_size):
            if len(items) % world_size and not rank:
                print("The samples are not divisible among the ranks")
            return _cut(items, rank, world_size)

        def talkative(items, rank, world_size):
            logging.getLogger("data").warning("Skipping 0 batches")
            print(f"Rank {rank}: dropout=0")
            return items[rank : len(items) // world_size * world_size : world_size]

        def refused(items, rank, world_size):
            return None if len(items) % world_size else items[rank::world_size]

        def replicated(items, rank, world_size):
            return items if len(items) % world_size else items[rank::world_size]

        def by_policy(items, rank, world_size, remainder="drop"):
            return items[rank : len(items) // world_size * world_size : world_size]

        def by_flag(items, rank, world_size, keep_remainder=False):
            return items[rank : len(items) // world_size * world_size : world_size]
    """
    test = """
        from library import *

        def test_sound():
            for share in (logged, printed, refused, replicated):
                assert share([*range(8)], 0, 2) == [0, 2, 4, 6]
            assert Dealer().carried([*range(8)]) == set_aside([*range(8)], 0, 2, [])

        def test_asked_for():
            assert by_policy([*range(8)], 0, 2) == by_flag([*range(8)], 0, 2)

        def test_remembered(): assert Dealer().remembered([*range(8)])
        def test_talkative(): assert talkative([*range(8)], 0, 2)
        def test_told_to_keep(): assert by_flag([*range(8)], 0, 2, keep_remainder=True)
    """
    repo.write({"library.py": library, "test_it.py": test})
    found = repo.report("--counts", "1,2", "--no-fix-search").findings
    assert {test.partition("::test_")[2] for each in found for test in each.tests} == {
        "remembered",
        "talkative",
        "told_to_keep",
    }


BATCHES = """
    class Batches:
        def __init__(self, dataset, batch_size, rank, world_size):
            self.dataset, self.step = dataset, batch_size * world_size
            self.rank, self.world_size = rank, world_size

        def __iter__(self):
            for at in range(0, len(self.dataset) - self.step + 1, self.step):
                yield [*range(len(self.dataset))][at : at + self.step][self.rank :: self.world_size]

    def batches(rows, batch_size, rank, world_size):
        step = batch_size * world_size
        return [rows[at : at + step][rank::world_size] for at in range(0, len(rows) - step + 1, step)]

    def eval_batches(rows, batch_size, rank, world_size):
        step = batch_size * world_size
        return [rows[at : at + step][rank::world_size] for at in range(0, len(rows) // step * step, step)]

    def of_each(rows, batch_size, rank, world_size):
        each = batch_size // world_size
        return [rows[at + rank * each :][:each] for at in range(0, len(rows) - batch_size + 1, batch_size)]

    def of_share(rows, batch_size, rank, world_size):
        own = rows[rank : len(rows) // world_size * world_size : world_size]
        return [own[at : at + batch_size] for at in range(0, len(own), batch_size)]
"""
BATCH_TESTS = """
    import collections, pytest, library

    def test_sampler():
        assert len([*library.Batches(collections.deque(range(24)), 4, 0, 2)]) == 3

    @pytest.mark.parametrize("name", ["batches", "eval_batches", "of_each", "of_share"])
    def test_function(name):
        assert getattr(library, name)([*range(24)], 4, 0, 2)
"""


def test_a_last_batch_that_one_rank_leaves_out_too_is_lost_only_to_an_evaluation(repo):
    repo.write({"library.py": BATCHES, "test_it.py": BATCH_TESTS})
    found = repo.report("--counts", "1,2,4", "--no-fix-search").findings
    assert {each.tests[0].partition("[")[2] for each in found} == {"eval_batches]", "of_each]", "of_share]"}


def test_a_last_batch_that_the_base_kept_is_a_warning(repo):
    base = {
        "library.py": BATCHES.replace(" - self.step + 1", "").replace(" - step + 1", ""),
        "test_it.py": BATCH_TESTS,
    }
    report = review(repo, base, {"library.py": BATCHES}, "--no-fix-search", counts="1,2,4")
    assert [each.level for each in report.findings if each.introduced] == [Level.WARNING] * 2


def test_a_remainder_that_is_worked_out_and_taken_off_a_shuffle_is_meant(repo):
    library = """
        import random

        def in_order(rows, rank, world_size):
            return rows[rank : len(rows) - len(rows) % world_size : world_size]

        def shuffled(rows, rank, world_size):
            rows = random.Random(0).sample(rows, len(rows))
            return rows[rank : len(rows) - len(rows) % world_size : world_size]

        def by_division(rows, rank, world_size):
            each = len(rows) // world_size
            return random.Random(0).sample(rows, len(rows))[rank * each :][:each]
    """
    test = """
        import library, pytest

        @pytest.mark.parametrize("name", ["in_order", "shuffled", "by_division"])
        def test_it(name): assert len(getattr(library, name)([*range(8)], 0, 2)) == 4
    """
    repo.write({"library.py": library, "test_it.py": test})
    found = repo.report("--counts", "1,2", "--no-fix-search").findings
    assert {each.tests[0].partition("[")[2] for each in found} == {"in_order]", "by_division]"}
