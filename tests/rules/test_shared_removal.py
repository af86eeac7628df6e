import pytest

REMOVE = "if os.path.exists(out): shutil.rmtree(out)"


def code_with(sources, body, start="dist.init_process_group()"):
    lines = "".join(f"    {line}\n" for line in (start, *body.splitlines()))
    return sources(f"import shutil\ndef train(out, rank, accelerator):\n{lines}")


@pytest.mark.parametrize("start", ["dist.init_process_group()", "if rank == 0: print(out)"])
def test_every_rank_removing_one_folder_is_suspected(sources, start):
    code = code_with(sources, f"{REMOVE}  # here\n{REMOVE}", start)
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
def test_a_folder_of_ones_own_or_a_guarded_call_is_not(sources, body):
    assert code_with(sources, body).suspected() == []


def test_a_function_that_may_run_in_one_process_is_not(sources):
    assert code_with(sources, REMOVE, start="pass").suspected() == []
