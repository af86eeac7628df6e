"""Judges by the order of the data: if one device shuffles it anew for each epoch, several must too."""

from collections.abc import Sequence
from dataclasses import dataclass

from bot.diagnose.judges.training.evidence import Fault, TrainingEvidence, Trial
from bot.run.topology import Topology, named


@dataclass(frozen=True, eq=False, kw_only=True)
class SameOrder(TrainingEvidence):
    way = "epochs"

    @classmethod
    def judge(cls, trial: Trial) -> Fault | bool:
        alone = [order for order, _ in trial.alone.first.epochs] if trial.alone else []
        ranks = [each.epochs for each in trial.training.ranks.values() if each.epochs]
        if len({*alone}) < 2 or min(map(len, ranks), default=0) < 2:
            return False
        if any(len({order for order, _ in each}) > 1 for each in ranks):
            return True
        detail = (
            f"One device shuffles the data anew for each epoch. On {named([trial.topology])} all "
            f"{len(ranks[0])} epochs begin with the same samples. Call the sampler's `set_epoch` before each."
        )
        return Fault(detail, [ranks[0][0][1]])

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"every epoch has the same order on {named(failing)}"
