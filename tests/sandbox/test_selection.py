from dataclasses import replace

from bot.sandbox.check import CheckCommand
from bot.sandbox.checkout import check_out
from tests.sandbox.pulls import CONFIG, pull


async def test_a_merge_group_reaches_no_test_of_the_entry_under_it(repo, settings):
    ahead = pull(repo, {"test_a.py": "def test_a(): pass\n"}).head
    group = replace(pull(repo, {"README.md": "Words."}, number=2, base=ahead), base_branch="main")

    async with check_out(replace(group, base_commit=ahead), settings()) as checkout:
        assert not await CheckCommand(checkout, CONFIG, settings(), 300, {}).reaches_tests()
        # What a shared environment is built from.
        assert checkout.fork_point == repo.git("rev-parse", "main")
