"""Samplers and loaders that save their place are resumed as several ranks, although no test does that."""

import pytest

from bot.model import Kind, Level
from tests.conftest import Repo
from tests.projects import places, review

LIBRARY = """
    import os, random, warnings

    class Sound:
        def __init__(self, length, rank=0, world_size=1, drop_last=True):
            self.length, self.rank, self.world_size, self.step = length, rank, world_size, 0

        def __iter__(self):
            for each in range(self.rank + self.step * self.world_size, self.length, self.world_size):
                self.step += 1
                yield each

        def state_dict(self):
            return {"seen": self.step * self.world_size}

        def load_state_dict(self, state):
            self.step = state["seen"] // self.world_size

    class Skipping(Sound):
        def load_state_dict(self, state):
            warnings.warn("this may be slow")
            self.step = state["seen"]

    class Warns(Sound):
        def load_state_dict(self, state):
            if self.world_size > 1:
                warnings.warn("not exact on several ranks")
            self.step = state["seen"]

    class Restarting(Sound):
        def load_state_dict(self, state):
            self.step = 0

    class Refusing(Sound):
        def load_state_dict(self, state):
            assert self.world_size == 1
            self.step = state["seen"]

    class Drawing(Sound):
        def __iter__(self):
            return (random.random() if self.world_size > 1 else each for each in Sound.__iter__(self))

    class Endless:
        def __init__(self):
            self.peers, self.start = int(os.environ.get("WORLD_SIZE", 1)), 0

        def __iter__(self):
            self.at = self.start
            return self

        def __next__(self):
            self.at += 1
            return {"ids": [self.at, int(os.environ.get("RANK", 0))]}

        def get_state(self):
            return self.at

        def set_state(self, at):
            self.start = at // self.peers
"""
TESTS = """
    import library, pytest

    @pytest.mark.parametrize("name", ["Sound", "Skipping", "Warns", "Restarting", "Refusing", "Drawing"])
    def test_made(name):
        assert getattr(library, name)(100).length == 100

    def test_endless():
        assert next(iter(library.Endless()))
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("resuming") / "repo")
    return review(repo, {}, {"library.py": LIBRARY, "test_it.py": TESTS})


@pytest.mark.parametrize(
    ("test", "said"),
    [
        ("test_made[Skipping]", "Alone, it goes on with step 3. As rank 0 of 3, it goes on with step 7"),
        ("test_endless", "As rank 0 of 3, it goes on with step 1"),
    ],
)
def test_a_place_that_follows_the_count_is_reported(report, test, said):
    (found,) = (each for each in report.findings if each.tests == (f"test_it.py::{test}",))
    assert (found.level, found.kind, found.failing_counts) == (Level.WARNING, Kind.MISMATCH, (3, 4))
    assert said in found.message


def test_what_never_resumes_or_refuses_or_warns_or_is_random_is_not(report):
    assert len(report.findings) == 2


def test_a_change_that_breaks_resuming_is_an_error_on_its_line(repo):
    change = {"library.py": LIBRARY.replace('state["seen"] // self.world_size', 'state["seen"] // 1')}
    tests = "import library\ndef test_it(): library.Sound(100).load_state_dict({'seen': 0})"
    report = review(repo, {"library.py": LIBRARY, "test_it.py": tests}, change)
    assert places(report) == [(Level.ERROR, "library.py:16")]


@pytest.mark.parametrize("has_group", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_state_that_is_summed_over_the_ranks_is_not_judged_without_them(repo, has_group):
    library = """
        import torch, torch.distributed as dist

        class Summing:
            def __init__(self, rank=0, world_size=1):
                self.rank, self.world_size, self.step = rank, world_size, 0

            def __iter__(self):
                while True:
                    self.step += 1
                    yield self.step * self.world_size + self.rank

            def state_dict(self):
                seen = torch.tensor(self.step)
                if dist.is_initialized() and self.world_size > 1:
                    dist.all_reduce(seen)
                return int(seen)

            def load_state_dict(self, seen):
                self.step = seen // self.world_size
    """
    join = "dist.init_process_group('gloo', f'file://{tmp_path}/store', rank=0, world_size=1)" * has_group
    test = f"""
        import library, torch.distributed as dist

        def test_it(tmp_path):
            {join}
            assert library.Summing()
    """
    assert not review(repo, {}, {"library.py": library, "test_it.py": test}).findings
