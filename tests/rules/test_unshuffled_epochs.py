import pytest

IMPORT = "from torch.utils.data import DataLoader, DistributedSampler\n"
FOR_TRAINING = "def load(train_set, args):\n    return DistributedSampler(train_set{})"
LOOP = """
def fit({0}, model):
    for x in DataLoader({0}, sampler=DistributedSampler({0})):{1}
        model(x).backward()
"""


@pytest.mark.parametrize(
    "text",
    [
        FOR_TRAINING.format("") + "  # here",
        FOR_TRAINING.format(", shuffle=args.shuffle") + "  # here",
        LOOP.format("data", "  # here"),
    ],
)
def test_a_sampler_for_training_that_is_never_told_the_epoch_is_suspected(sources, text):
    code = sources(IMPORT + text, test_it="sampler.set_epoch(1)")
    assert code.suspected() == code.marked()


@pytest.mark.parametrize(
    ("text", "main"),
    [
        (FOR_TRAINING.format(", shuffle=False"), ""),
        (FOR_TRAINING.format(""), "loader.sampler.set_epoch(1)"),
        (FOR_TRAINING.format(""), "import lightning"),
        (FOR_TRAINING.format("").replace("train_set", "rows"), ""),
        (LOOP.format("val_set", ""), ""),
    ],
)
def test_one_that_keeps_its_order_or_may_be_told_is_not(sources, text, main):
    assert sources(IMPORT + text, main=main).suspected() == []
