import pytest

WRAP = "model = torch.nn.parallel.DistributedDataParallel(model)"
LOOP = "def train(model, data):\n    {}\n    for x in data:\n        loss = model(x).sum()\n"


@pytest.mark.parametrize(
    "body",
    [
        "if loss.isnan(): continue  # here\nloss.backward()",
        "if not math.isfinite(loss.item()): break  # here\n(loss / 2).backward()\ndist.all_reduce(loss)",
        "loss = data.sync_batch_norm(model)(x)\nif loss.isnan(): continue  # here\nloss.backward()",
        "dist.all_reduce(x)\nloss = loss / x\nif loss.isnan(): continue  # here\nloss.backward()",
        "if torch.isfinite(loss):  # here\n    loss.backward()",
    ],
)
def test_a_skip_by_the_ranks_own_loss_is_suspected(code_with, body):
    code = code_with(LOOP.format(WRAP), body, depth=2)
    assert code.suspected() == code.marked()


@pytest.mark.parametrize(
    "body",
    [
        "if loss.isnan(): raise ValueError\nloss.backward()",
        "if loss.isnan():\n    os._exit(1)\nelse:\n    loss.backward()",
        "bad = loss.isnan().int()\ndist.all_reduce(bad)\nif bad: continue\nloss.backward()",
        "mean_loss = data.gather(loss).mean()\nif mean_loss.isnan(): continue\nloss.backward()",
        "if loss.isnan():\n    (0 * loss).backward()\n    continue\nloss.backward()",
        "loss.backward()\nif loss.isnan(): continue",
        "y = loss.clone()\ndist.all_reduce(y)\na_loss = y / 2\nif a_loss.isnan(): continue\nloss.backward()",
    ],
)
def test_one_that_all_ranks_share_or_that_ends_the_job_is_not(code_with, body):
    assert code_with(LOOP.format(WRAP), body, depth=2).suspected() == []


def test_a_loop_for_one_process_may_skip(code_with):
    assert (
        code_with(LOOP.format("pass"), "if loss.isnan(): continue\nloss.backward()", depth=2).suspected()
        == []
    )
