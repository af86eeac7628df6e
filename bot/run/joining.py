"""Puts together what the ranks of one test recorded."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from bot.model import Location
from bot.run.events import RankCall, RankRan, RankReplayed, RankState
from bot.run.observed import Call, Held, Joint, Replay, Value
from bot.run.results import Result
from bot.run.sightings import Output, Portion, Sighting


class Records:
    def __init__(self) -> None:
        # By pid. Ranks may outlive a test.
        self._members: dict[int, RankState] = {}
        self.begin()

    def begin(self) -> None:
        self._ran: dict[Location, None] = {}
        self._replays: dict[Replay, None] = {}
        self._unrecorded: dict[str, None] = {}
        # By world and its size, then by call, then by rank.
        self._worlds: dict[tuple[str, int], dict[tuple[str, int], dict[int, Sighting]]] = {}

    def take(self, event: RankState | RankRan | RankCall | RankReplayed) -> None:
        match event:
            case RankState():
                self._members[event.pid] = event
                if event.world:
                    self._worlds.setdefault((event.world, event.size), defaultdict(dict))
            case RankRan():
                self._ran[event.place] = None
            case RankReplayed():
                self._replays |= dict.fromkeys(event.replays)
                self._unrecorded |= dict.fromkeys(event.unrecorded)
            case RankCall() if (member := self._members.get(event.pid)) and member.rank is not None:
                calls = self._worlds.setdefault((member.world, member.size), defaultdict(dict))
                calls[event.call.function, event.call.number][member.rank] = event.call

    def added_to(self, result: Result) -> Result:
        worlds = [(size, calls) for (_, size), calls in self._worlds.items() if calls]
        joined = [
            _joined([by_rank[rank] for rank in sorted(by_rank)], world)
            for world, (size, calls) in enumerate(worlds)
            for by_rank in calls.values()
            if len(by_rank) == size
        ]
        update = {
            "ran": tuple(dict.fromkeys((*result.ran, *self._ran))),
            "calls": (*result.calls, *joined),
            "replays": (*result.replays, *self._replays),
            "unrecorded": (*result.unrecorded, *self._unrecorded),
        }
        return result.model_copy(update=update)


def _joined(ranks: Sequence[Sighting], world: int) -> Call:
    first = ranks[0]
    is_alike = _agree((each.settings, len(each.inputs), len(each.outputs)) for each in ranks)
    inputs = list(zip(*(each.inputs for each in ranks), strict=True)) if is_alike else []
    outputs = list(zip(*(each.outputs for each in ranks), strict=True)) if is_alike else []
    fed = [each.fed for each in ranks]
    joint = Joint(
        size=len(ranks),
        world=world,
        number=first.number,
        within=first.within,
        tester=first.tester,
        is_gradient=first.is_gradient,
        inputs=tuple(map(_held, inputs)),
        fed=Held(
            whole=str(fed[0]) if _agree(fed) else None,
            together=str((_total(each[0] for each in fed), sum(each[1] for each in fed))),
        ),
        fed_size=sum(each[1] for each in fed),
        trains=first.trains,
        combines=not _agree(each.given for each in ranks),
        results=tuple(map(_common, outputs)),
        ordered=tuple(each[0].ordered for each in outputs),
    )
    return Call(
        function=first.function,
        place=first.place,
        in_test=False,
        parent=None,
        inputs=first.settings if is_alike else None,
        unstacked=None,
        hidden="",
        created=frozenset(),
        shapes=tuple(each[0].shape for each in inputs if _held(each).whole),
        contents=frozenset(),
        outputs=(),
        epsilon=max(each.epsilon for each in ranks),
        norm=max(each.norm for each in ranks),
        ran=first.ran,
        shared=(),
        adaptive=first.adaptive,
        drops=False,
        joint=joint,
    )


def _held(portions: Sequence[Portion]) -> Held:
    first = portions[0]
    if first.is_term:
        elements = _total(each.elements for each in portions), first.size
        return Held(whole=f"{first.shape} {_total(each.placed for each in portions)}", together=str(elements))
    elements = _total(each.elements for each in portions), sum(each.size for each in portions)
    return Held(whole=f"{first.shape} {first.placed}" if _agree(portions) else None, together=str(elements))


def _common(outputs: Sequence[Output]) -> Value | None:
    """None for a result that is each rank's own."""
    if not any(each.is_term for each in outputs):
        return outputs[0].value if _agree(each.digest for each in outputs) else None
    terms = [each.value for each in outputs if each.value and each.is_term]
    if len(terms) < len(outputs) or not _agree((each.shape, len(each.sample)) for each in terms):
        return None
    sample = tuple(map(sum, zip(*(each.sample for each in terms), strict=True)))
    update = {"sample": sample, "largest": max(each.largest for each in terms), "contents": str(hash(sample))}
    return terms[0].model_copy(update=update)


def _agree(values: Iterable[object]) -> bool:
    return len(set(values)) == 1


def _total(digests: Iterable[int]) -> int:
    return sum(digests) % 2**64
