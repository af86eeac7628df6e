from types import SimpleNamespace

import pytest

from bot.probe.project import Project
from bot.probe.record.bounds import TooLargeToRecord
from bot.probe.record.contents import Contents


def records(number, fields=30):
    return [SimpleNamespace(**{f"field{n}": n for n in range(fields)}) for _ in range(number)]


def test_a_long_list_is_refused_from_its_first_entries(tmp_path):
    contents = Contents(Project(str(tmp_path)), {})
    with pytest.raises(TooLargeToRecord, match="more than 20000 objects"):
        contents.add(records(1000))
    assert contents.objects < 1000


def test_a_long_list_that_fits_is_read_whole(tmp_path):
    assert len(Contents(Project(str(tmp_path)), {}).add(records(600)).numbers) == 18_000
