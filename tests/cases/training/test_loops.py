import loops
import pytest
import torch
import torch.distributed as dist


def work(rank, size, store, name):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=size)
    getattr(loops, name)()
    dist.destroy_process_group()


@pytest.mark.parametrize(
    "name",
    [
        "dropout_and_batch_norm",
        "uneven_inputs_under_join",
        "window_of_counted_targets",
        "noise_as_target",
        "draws_in_the_model",
        "one_hot_inputs",
        "time_first",
        "offsets_into_the_batch",
        "packed_into_one_row",
        "crops_for_a_teacher",
        "positions_that_take_a_gradient",
        "pairs_from_the_loader",
        "short_batch_as_wide_as_a_whole_one",
        "mixup",
        "target_drawn_before_the_model",
        "compressed_gradients",
        "summed_loss",
        "local_negatives",
        "gathered_negatives",
        "gather_with_no_backward",
        "sum_hidden_by_clipping",
        "never_reduced",
        "averaged_every_other_step",
        "one_shard_for_all",
        "never_reshuffled",
        "schedule_by_own_steps",
        "cycled_momentum",
        "plateau_of_all_ranks",
        "plateau_of_one_rank",
        "loaded_on_one_rank",
        "schedule_by_all_batches",
        "fsdp_and_tensor_parallel",
        "shards_by_hand",
        "teacher_of_each_rank",
        "one_teacher",
        "two_views",
        "views_of_a_fixed_size",
        "preference_pairs",
        "mean_in_the_backward_pass",
        "two_optimizers",
        "second_optimizer_never_reduced",
        "overflow_on_every_count",
        "overflow_in_a_fused_step",
        "overflow_on_one_rank",
        "unusual_calls",
        "empty_batches",
        "term_weighted_by_the_count",
    ],
)
def test_loop(name, tmp_path):
    size = torch.cuda.device_count()
    torch.multiprocessing.spawn(work, (size, tmp_path / "store", name), size)
