import pytest

from bot.analysis.requirements import versions_asked
from bot.model import Verdict
from tests.projects import review


@pytest.mark.parametrize(
    "text",
    [
        "numpy\r\nTorch==%s  # pinned\r\n",
        'dependencies = ["torch[cpu] >= %s, <3", "tqdm"]',
        'torch = "^%s"',
        'torch = {version = "%s", source = "cpu"}',
        '[[package]]\nname = "torch"\nversion = "%s"',
        "torch==%s \\\n  --hash=sha256:00",
    ],
)
def test_a_new_version_is_seen_in_each_way_of_asking_for_it(text):
    old, new = (versions_asked("torch", (text % each).encode()) for each in ("2.4.0", "2.5.0"))
    assert len(new - old) == 1


def test_other_packages_are_not_taken_for_it():
    text = b'torchvision==1\npytorch==2\nlion-torch==3\nname = "torch-ema"\nversion = "4"\ntorch = ["a>1"]'
    assert versions_asked("torch", text) == set()


@pytest.mark.parametrize(
    ("new", "verdict"),
    [("jax==0.5\ntqdm==1", Verdict.PARTLY_CHECKED), ("tqdm==2\njax == 0.4", Verdict.PASSED)],
)
def test_a_new_version_of_a_framework_is_not_passed_unchecked(repo, new, verdict):
    assert (
        review(repo, {"requirements.txt": "jax==0.4\ntqdm==1"}, {"requirements.txt": new}).verdict is verdict
    )
