"""Judges by the samples of a whole run: if one device goes through each in turn, several must too."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

from bot.diagnose.judges.training.evidence import Fault, TrainingEvidence, Trial
from bot.diagnose.judges.training.same_data import SameData
from bot.run.topology import Topology, named
from bot.run.training import Ranks

# The samples of each update.
Updates = Sequence[Sequence[int]]

MIN_SAMPLES = 32
# `drop_last` leaves other samples out of each epoch, so no epoch need have them all.
NEARLY_ALL = 0.8
# Padding repeats a few samples, and ranks that stop together leave some of the longer shards unread.
MAX_REPEATED, MAX_UNUSED = 0.1, 1 / 3


@dataclass(frozen=True, eq=False, kw_only=True)
class LostSamples(TrainingEvidence):
    way = "samples"

    @classmethod
    def judge(cls, trial: Trial) -> Fault | bool:
        own, alone = trial.training, trial.alone
        if not alone or trial.topology.saved_on or isinstance(SameData.judge(trial), Fault):
            return False
        # The ranks of one tensor-parallel group count once.
        ranks = [*{each.samples for each in own.ranks.values() if each.samples}]
        one, several = [*chain(*alone.first.samples)], {*chain(*chain(*ranks))}
        epoch, known = _until_reshuffled(one) or _until_a_repeat(one, Counter({*one})), {*one}
        has_epochs = max(MIN_SAMPLES, NEARLY_ALL * len(known)) <= epoch < len(one)
        if not has_epochs or len(several & known) <= NEARLY_ALL * len(several):
            return False
        is_whole = not own.is_stopped and not any(each.lacks_samples for each in own.ranks.values())
        # The data may hold a sample several times.
        copies = Counter(one[:epoch]) | Counter(several)
        seen = (is_whole and _unused(ranks, known - several, len(known))) or _shared(ranks, epoch, copies)
        if not seen:
            return True
        frames = own.first.data_frames or own.first.steps[0].frames
        opening = f"One device goes through {epoch} samples in an epoch."
        return Fault(f"{opening} On {named([trial.topology])} {seen}", frames)

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"training leaves out samples on {named(failing)}"


def is_drawn_with_replacement(ranks: Ranks) -> bool:
    """Whether some rank gets a sample again long before it has had all of its own."""
    orders = ([*chain(*each.samples)] for each in ranks.values())
    return any(_until_a_repeat(each, Counter({*each})) < NEARLY_ALL * len({*each}) for each in orders)


def _until_reshuffled(samples: Sequence[int]) -> int:
    """Gives the length of a beginning whose samples then all come again, or 0."""
    sums = [0, *accumulate(samples)]
    # The sums of the digests rule out most lengths at once.
    lengths = (n for n in range(MIN_SAMPLES, len(samples) // 2 + 1) if sums[2 * n] == 2 * sums[n])
    found = next((n for n in lengths if sorted(samples[:n]) == sorted(samples[n : 2 * n])), 0)
    # Anything less is one batch, or a few samples, over and over.
    return found if len({*samples[:found]}) >= max(MIN_SAMPLES, found / 2) else 0


def _until_a_repeat(samples: Iterable[int], copies: Counter[int]) -> int:
    seen: Counter[int] = Counter()
    for each in samples:
        if seen[each] == copies[each]:
            break
        seen[each] += 1
    return seen.total()


def _shared(ranks: Sequence[Updates], epoch: int, copies: Counter[int]) -> str:
    """Describes the samples of the first epoch that several ranks get."""
    # Ranks may each go through all the data, in an order of their own.
    lengths = ((_until_a_repeat(chain(*each), copies), sum(map(len, each))) for each in ranks)
    if all(own >= min(NEARLY_ALL * epoch, whole) for own, whole in lengths):
        return ""
    totals = [each for each in accumulate(_sizes(ranks)) if each <= epoch]
    held = sum((Counter(chain(*each[: len(totals)])) & copies for each in ranks), Counter[int]())
    repeated = (held - copies).total()
    if not totals or repeated <= max(MAX_REPEATED * totals[-1], len(ranks)):
        return ""
    return (
        f"{repeated} of the first {totals[-1]} are ones that another rank has too, so as many are left out "
        "of the epoch. Shuffle with the same seed on all ranks before taking a share."
    )


def _unused(ranks: Sequence[Updates], missing: set[int], total: int) -> str:
    if len(missing) <= max(MAX_UNUSED * total, *_sizes(ranks)):
        return ""
    return (
        f"no rank ever gets {len(missing)} of its {total} samples. The data may be shared out twice, "
        "or among more ranks than there are."
    )


def _sizes(ranks: Sequence[Updates]) -> list[int]:
    """Gives the number of samples in each update, over all ranks."""
    return [sum(map(len, update)) for update in zip(*ranks, strict=False)]
