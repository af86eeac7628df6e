import pytest

REMOVE = "if os.path.exists(out): shutil.rmtree(out)"
TRAIN = "import shutil\ndef train(out, rank, accelerator):\n"


@pytest.mark.parametrize("start", ["dist.init_process_group()", "if rank == 0: print(out)"])
def test_every_rank_removing_one_folder_is_suspected(code_with, start):
    code = code_with(TRAIN, start, f"{REMOVE}  # here", REMOVE)
    assert code.suspected() == code.marked()


@pytest.mark.parametrize(
    "body",
    [
        "if out.exists(): shutil.rmtree(out, ignore_errors=True)",
        "shutil.rmtree(out)",
        "if (jax.process_index() == 0 or out.is_own) and out.exists(): shutil.rmtree(out)",
        "if rank == 0 and out.exists(): shutil.rmtree(out)",
        f"with accelerator.main_process_first():\n    {REMOVE}",
        f"out = f'{{out}}/{{rank}}'\n{REMOVE}",
        f"try:\n    {REMOVE}\nexcept OSError: pass",
        f"{REMOVE}\ntorch.multiprocessing.spawn(print)",
        f"@rank_zero_only\ndef clear():\n    {REMOVE}\nclear()",
    ],
)
def test_a_folder_of_ones_own_or_a_guarded_call_is_not(code_with, body):
    assert code_with(TRAIN, "dist.init_process_group()", body).suspected() == []


def test_a_function_that_may_run_in_one_process_is_not(code_with):
    assert code_with(TRAIN, REMOVE).suspected() == []
