"""Judges by the data: ranks that are data-parallel must get different samples."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bot.diagnose.judges.training.evidence import Fault, TrainingEvidence, Trial
from bot.model import counted, listed
from bot.run.topology import Topology, named
from bot.run.training import Ranks, RankTraining


@dataclass(frozen=True, eq=False, kw_only=True)
class SameData(TrainingEvidence):
    way = "data"

    @classmethod
    def judge(cls, trial: Trial) -> Fault | bool:
        ranks = {
            rank: each for rank, each in trial.training.ranks.items() if each.steps and each.steps[0].data
        }
        if any(each.setup.has_test_data for each in ranks.values()):
            return False
        groups = [*_data_parallel(ranks)]
        for members in groups:
            length, alike = min(len(ranks[rank].steps) for rank in members), defaultdict(list)
            has_own_batches = len({ranks[rank].steps[0].loaded for rank in members}) == len(members)
            for rank in members:
                alike[_work(ranks[rank], length, has_own_batches)].append(rank)
            if same := next((each for each in alike.values() if each[1:]), None):
                detail = (
                    f"On {named([trial.topology])}, ranks {listed(same)} get the same samples in "
                    f"{counted(length, 'step')} out of {length}, so they repeat each other's work. "
                    "Seed or shard the data by the global rank."
                )
                return Fault(detail, ranks[same[0]].data_frames)
        return bool(groups)

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"ranks train on the same data on {named(failing)}"


def _work(own: RankTraining, length: int, has_own_batches: bool) -> object:
    """Equal inputs may be prompts to sample from, or the constant part of batches. Then the losses differ."""
    samples = own.setup.is_steady and (has_own_batches or not own.setup.loader)
    # As text, since NaN equals nothing.
    return tuple((step.data, str(step.losses * samples)) for step in own.steps[:length])


def _data_parallel(ranks: Ranks) -> Iterator[list[int]]:
    """Ranks of one tensor or pipeline group hold different weights, and rightly share their data."""
    groups: dict[object, list[int]] = defaultdict(list)
    for rank, own in ranks.items():
        peers = own.setup.peers
        if peers != ():
            groups[
                peers
                or frozenset(
                    (name, own.setup.weights.get(name), each) for name, each in own.steps[0].after.items()
                )
            ].append(rank)
    return (members for members in groups.values() if members[1:])
