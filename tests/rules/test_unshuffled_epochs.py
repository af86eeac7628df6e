import pytest

IMPORT = "from torch.utils.data import DataLoader, DistributedSampler\n"
FOR_TRAINING = "def load(train_set, args):\n    return DistributedSampler(train_set{})"
LOOP = """
def fit({0}, model):
    for epoch in range(3):
        for x in DataLoader({0}, sampler=DistributedSampler({0})):{1}
            model(x).backward()
"""
LOAD = "def load(train_set):\n    return DataLoader(train_set, sampler=DistributedSampler(train_set)){}\n"
ONE_PASS = "def once(loader):\n    for step, x in enumerate(tqdm(loader, total=len(loader))): step_on(x)\n"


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


@pytest.mark.parametrize(
    "text",
    [
        LOOP.format("data", "").replace("for epoch in range(3)", "if model"),
        LOOP.format("data", "").replace("Sampler(data)", "Sampler(data, seed=7 + epoch)"),
        "def load(train_set, epoch):\n    return DistributedSampler(train_set, seed=epoch)",
        LOAD.format("") + ONE_PASS + "def main(rows): once(load(rows))",
        LOAD.format("") + "for x in load(rows): step_on(x)",
        "def load(train_set):\n    for x in DistributedSampler(train_set): step_on(x)",
    ],
)
def test_one_that_makes_a_single_pass_or_gets_a_seed_for_each_is_not(sources, text):
    assert sources(IMPORT + text).suspected() == []


@pytest.mark.parametrize(
    "main",
    [
        "for epoch in range(3): once(loader)",
        "while more(): once(loader)",
        "once(loader)\nonce(loader)",
        "once(loader)\ntrainer.fit(loader)",
        "for x in itertools.cycle(loader): step_on(x)",
        "for x in forever(loader): step_on(x)",
        "print(len(loader))",
    ],
)
def test_one_that_may_make_more_passes_is_suspected(code_with, main):
    forever = "def forever(loader):\n    while True: yield from loader\n"
    start = IMPORT + LOAD.format("  # here") + ONE_PASS + forever + "def main(rows, trainer):\n"
    code = code_with(start, "loader = load(rows)", main)
    assert code.suspected() == code.marked()
