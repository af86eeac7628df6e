import pytest

MAKE = "if not os.path.exists(out): os.makedirs(out)"


def code_with(sources, body, start="dist.init_process_group()"):
    lines = "".join(f"    {line}\n" for line in (start, *body.splitlines()))
    return sources(f"import shutil\ndef train(out, rank, accelerator):\n{lines}")


@pytest.mark.parametrize(
    "body",
    [
        MAKE + "  # here\nos.mkdir(out)",
        "if out.exists(): shutil.rmtree(out)  # here",
        "if not out.is_dir(): out.mkdir(parents=True, exist_ok=False)  # here",
    ],
)
def test_every_rank_changing_one_path_is_suspected(sources, body):
    code = code_with(sources, body)
    assert code.suspected() == code.marked()


@pytest.mark.parametrize(
    "body",
    [
        "os.makedirs(out, exist_ok=True); shutil.rmtree(out, True); out.unlink(missing_ok=True)",
        "if rank == 0 and not os.path.exists(out): os.makedirs(out)",
        f"with accelerator.main_process_first():\n    {MAKE}",
        f"out = f'{{out}}/{{rank}}'\n{MAKE}",
        "try: os.makedirs(out)\nexcept FileExistsError: pass",
        f"{MAKE}\ntorch.multiprocessing.spawn(print)",
        f"@rank_zero_only\ndef make():\n    {MAKE}\nmake()",
    ],
)
def test_a_path_of_ones_own_or_a_guarded_call_is_not(sources, body):
    assert code_with(sources, body).suspected() == []


def test_a_function_that_may_run_in_one_process_is_not(sources):
    assert code_with(sources, MAKE, start="pass").suspected() == []
