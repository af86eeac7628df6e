import pytest

from bot.probe.names import is_count, is_rank
from bot.rules.vocabulary import is_count_name

COUNTS = "world_size numGpus ngpus nproc_per_node ep sp pp axis_size cp_group_size num_stages TP_DEGREE"
OTHERS = "shard_size group_size num_tokens_per_device node_rank next_rank batch_size _"


@pytest.mark.parametrize("name", [*COUNTS.split(), *OTHERS.split()])
def test_the_rules_and_the_probe_agree_on_what_names_a_count(name):
    assert is_count(name) == is_count_name(name) == (name in COUNTS.split())


def test_a_plural_is_a_count_only_if_it_is_known_to_be_a_number():
    assert (is_count("devices"), is_count_name("devices")) == (True, False)


def test_group_size_is_a_count_beside_a_rank():
    assert is_count("group_size", weak=True)


def test_the_rank_of_a_matrix_is_not_that_of_a_process():
    ranks = ["rank", "cp_rank", "localRank", "flow_rank"]
    others = ["q_lora_rank", "loraRank", "qlora_rank", "low_rank", "dt_rank"]
    assert [name for name in (*ranks, *others) if is_rank(name)] == ranks
