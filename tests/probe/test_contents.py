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


@pytest.mark.parametrize(("option", "is_alike"), [(None, True), (False, True), (0.0, True), (0.1, False)])
def test_a_new_option_that_is_switched_off_leaves_the_inputs_as_they_were(tmp_path, option, is_alike):
    old, new = Contents(Project(str(tmp_path)), {}), Contents(Project(str(tmp_path)), {})
    old.add(SimpleNamespace(rate=2), "self")
    new.add(SimpleNamespace(rate=2, smoothing=option), "self").add(option, "callback")
    assert (old.tokens == new.tokens) is is_alike
