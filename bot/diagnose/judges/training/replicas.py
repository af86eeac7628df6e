"""Judges by replicas: copies of a parameter must begin equal and stay equal."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bot.analysis.codebase import Codebase
from bot.diagnose.judges.training.evidence import Fault, TrainingEvidence, Trial
from bot.diagnose.judges.training.sketches import distance
from bot.model import counted
from bot.probe.names import is_test_code
from bot.probe.protocol import Sketch
from bot.run.results import Grid
from bot.run.topology import Topology, named
from bot.run.training import Training

# As a share of the update. Replicas are as a rule equal to the bit.
TOLERANCE = 0.01
_ROUNDING = 2e-6
_NOT_REDUCED = "Each device applies a gradient that was not reduced over the others."
_OWN_RATES = "The ranks have different learning rates in that step."
_ON_PURPOSE = re.compile(rb"local.?sgd|diloco|federated|fed.?avg|ModelAverager|ensembl|gossip", re.IGNORECASE)
_KEEPS_THE_FIRST = re.compile(rb"unreplicate|unpmap|lambda (\w+): [\w.(]*\1\)?\[0\]")


@dataclass(frozen=True, eq=False, kw_only=True)
class DriftingReplicas(TrainingEvidence):
    way = "replicas"

    @classmethod
    def judge(cls, trial: Trial) -> Fault | bool:
        groups, training = [*_replicas(trial)], trial.training
        if names := _begun_apart(trial) or _apart_by_host(trial):
            detail = (
                f"On {named([trial.topology])} the copies of {counted(len(names), 'parameter')}, first "
                f"`{names[0]}`, share their gradient but begin with different values. Load or seed the "
                "weights alike on every rank, or broadcast them before the first step."
            )
            return Fault(detail, training.first.steps[0].frames)
        if names := frozen_apart(trial):
            name = names[0].rstrip("'")
            detail = (
                f"On {named([trial.topology])} the ranks share the weights that they train, but also use a "
                f"model whose weights differ between them, first `{name}`. Copy it after "
                "DDP has broadcast the weights, or seed it alike on every rank."
            )
            return Fault(detail, training.first.steps[0].frames)
        if drift := cls.drift(trial):
            return not _meet_again(trial, groups, drift[0]) and drift[1]
        # JAX sends a second device only if it differs.
        return bool(groups) or (len(training.ranks) == 1 and training.first.setup.is_replicated)

    @staticmethod
    def drift(trial: Trial) -> tuple[int, Fault] | None:
        """Finds the first step after which they differ."""
        ranks, groups = trial.training.ranks, [*_replicas(trial)]
        for at in range(min(len(each.steps) for each in ranks.values())):
            steps = {rank: each.steps[at] for rank, each in ranks.items()}
            apart = {
                name: share
                for name, (first, *others) in groups
                if all(name in steps[rank].after for rank in (first, *others))
                for other in others
                if (
                    share := _share(
                        steps[first].before[name], steps[first].after[name], steps[other].after[name]
                    )
                )
                > TOLERANCE
            }
            if apart:
                name = max(apart, key=apart.__getitem__)
                has_own_rates = len({each.rates for each in steps.values()}) > 1
                detail = (
                    f"On {named([trial.topology])} the copies of {counted(len(apart), 'parameter')} begin "
                    f"equal and differ after step {at + 1}: those of `{name}` by {apart[name]:.2g} times the "
                    f"update. {_OWN_RATES if has_own_rates else _NOT_REDUCED}"
                )
                return at, Fault(detail, steps[min(steps)].frames)
        return None

    def title(self, tests: int, failing: Sequence[Topology], passing: Sequence[Topology]) -> str:
        return f"replicas drift apart on {named(failing)}"

    def is_expected(self, grid: Grid, head: Codebase) -> bool:
        return is_on_purpose(grid.row(self.test)[self.example].training, head)


def is_on_purpose(training: Training | None, head: Codebase) -> bool:
    """Whether its code speaks of local steps or an ensemble; or maps over devices and keeps all results."""
    steps = training.first.steps[:1] if training else ()
    paths = {at.path for step in steps for at in step.frames}
    sources = [head.read_or_empty(path) for path in paths]
    # A test may give DDP a hook that only notes the call, and reduces nothing.
    if any(b"comm_hook" in head.read_or_empty(path) for path in paths if is_test_code(path)):
        return True
    is_unnamed_map = bool(
        training and steps and not steps[0].rates and not training.first.setup.is_replicated
    )
    return any(map(_ON_PURPOSE.search, sources)) or (
        is_unnamed_map and not any(map(_KEEPS_THE_FIRST.search, sources))
    )


def _replicas(trial: Trial) -> Iterator[tuple[str, list[int]]]:
    """Yields each parameter with the ranks that hold equal copies of it. Shards may begin equal too."""
    ranks = trial.training.ranks
    whole = trial.alone.first.setup.weights if trial.alone else {}
    # Experts and stages that each rank numbers from 0 have the same names, and are not the same.
    is_one_model = {name for each in ranks.values() for name in each.setup.weights} == whole.keys()
    groups = defaultdict(list)
    for rank, own in ranks.items():
        first = {name: each for step in reversed(own.steps) for name, each in step.before.items()}
        is_jax = not any(step.rates for step in own.steps)
        for name, weight in own.setup.weights.items():
            is_whole = is_one_model and weight.shape == whole[name].shape
            if name in first and (
                weight.share or is_whole or is_jax or (own.setup.is_replicated and not whole)
            ):
                groups[name, weight, first[name]].append(rank)
    return ((name, members) for (name, *_), members in groups.items() if members[1:])


def _begun_apart(trial: Trial) -> list[str]:
    """Ranks with other data and the very same gradient have reduced it, so they are meant to be replicas."""
    ranks = [each for each in trial.training.ranks.values() if each.steps]
    steps, whole = [each.steps[0] for each in ranks], trial.alone.first.setup.weights if trial.alone else {}
    # A test of the reduction alone has no need to seed its model.
    if len({each.data for each in steps}) < 2 or any(each.setup.has_test_data for each in ranks):
        return []
    # One gradient alone, such as that of the last bias under a mean, may not depend on the data.
    gradient = steps[0].gradient
    if not any(each.norm for each in gradient.values()) or any(each.gradient != gradient for each in steps):
        return []
    own = ranks[0].setup.weights
    # Of JAX's step, the results that are the weights are others than those that show the gradient.
    trained = gradient if steps[0].rates else own
    names = (name for name in trained if name in whole and whole[name].shape == own[name].shape)
    return [name for name in names if len({each.before.get(name) for each in steps}) > 1]


def _apart_by_host(trial: Trial) -> list[str]:
    """Gives the arrays of which all devices of a JAX host have one copy, and another host's another."""
    hosts = [each for each in trial.training.ranks.values() if each.steps]
    setups, steps = [each.setup for each in hosts], [each.steps[0] for each in hosts]
    has_copies = trial.topology.devices > trial.topology.hosts == len(hosts) > 1
    if not has_copies or any(each.why or each.has_test_data or not each.is_replicated for each in setups):
        return []
    return [name for name in setups[0].weights if len({each.before.get(name) for each in steps}) > 1]


def frozen_apart(trial: Trial) -> list[str]:
    """Gives the untrained parameters that differ by rank, where all trained ones are replicas."""
    ranks = [each for each in trial.training.ranks.values() if each.steps]
    are_replicas = all(each.steps[0].before == ranks[0].steps[0].before for each in ranks)
    if not trial.alone or not are_replicas or any(each.setup.has_test_data for each in ranks):
        return []
    found = []
    for name, (shape, _) in trial.alone.first.setup.frozen.items():
        copies = {each.setup.frozen.get(name) for each in ranks}
        found += [name] * (len(copies) > 1 and all(each and each[0] == shape for each in copies))
    return found


def _share(before: Sketch, after: Sketch, other: Sketch) -> float:
    apart = distance(after, other)
    return (
        apart / max(distance(after, before), distance(other, before)) if apart > _ROUNDING * after.norm else 0
    )


def _meet_again(trial: Trial, groups: Sequence[tuple[str, list[int]]], at: int) -> bool:
    """Whether the weights are averaged every few steps."""
    ranks = trial.training.ranks
    steps = trial.training.first.steps[: min(len(each.steps) for each in ranks.values())]
    # Another optimizer's step says nothing of these weights.
    later = (step for step in range(at + 1, len(steps)) if steps[step].optimizer == steps[at].optimizer)
    return any(
        all(
            len({ranks[rank].steps[step].before.get(name) for rank in members}) == 1
            for name, members in groups
        )
        for step in later
    )
