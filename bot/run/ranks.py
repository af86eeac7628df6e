"""What a test's PyTorch ranks have said of themselves, and what follows for the test."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from bot.model import Location, Status
from bot.probe.job import is_test_code
from bot.run.events import RankEvent, RankState, Remark, Sharing, State
from bot.run.picture import culprit, picture
from bot.run.results import HANG, MISBOUND, Failure, Result

_BLOCKED = (State.WAITING, State.STRANDED)


class Ranks:
    def __init__(self, count: int, launched: bool) -> None:
        self._count, self._launched = count, launched
        self.forget()

    def forget(self) -> None:
        # By process and world. A process that joins another world has left the one before.
        self._states: dict[tuple[int, str], RankState] = {}
        self.begin()

    def begin(self) -> None:
        """Ranks may outlive a test, and serve the next."""
        self._states = {key: each for key, each in self._states.items() if each.state is State.RUNNING}
        self._heard: list[RankState] = []
        # The first mishap of each process stands for it, whatever its launcher has it do afterwards.
        self._mishaps: dict[int, RankState] = {}
        self._remarks: dict[str, Remark] = {}
        self._sharing: list[Sharing] = []
        self.changes = 0

    def take(self, event: RankEvent) -> None:
        self.changes += 1
        match event:
            case Remark():
                self._remarks.setdefault(event.kind, event)
            case Sharing():
                self._sharing.append(event)
            case RankState():
                self._states.pop((event.pid, ""), None)
                self._states[event.pid, event.world] = event
                self._heard.append(event)
                if event.state in (State.RAISED, State.STRANDED, State.CUT_OFF):
                    self._mishaps.setdefault(event.pid, event)

    def stuck(self, is_alive: Callable[[int], bool]) -> list[int]:
        """The processes that wait in a world where no rank can come to them."""
        for world in self._whole_worlds():
            alive = [each for each in world if is_alive(each.pid)]
            waiting = [each.pid for each in alive if _waits_for_good(each)]
            # Ranks that are all on their way into a world are only slow.
            is_forming = not world[0].world and len(waiting) == len(world)
            if waiting and not is_forming and not any(each.state is State.RUNNING for each in alive):
                return waiting
        return []

    def fell_apart(self, is_alive: Callable[[int], bool]) -> bool:
        """Whether all ranks are gone, and not all in peace. Their parent may be waiting for a result."""
        ranks = [each for each in self._states.values() if each.size > 1]
        active = [each for each in ranks if each.state in (State.RUNNING, State.WAITING)]
        # Pools end their workers without a word. Pytest's own ranks always say that they leave.
        went_wrong = any(each.pid in self._mishaps for each in ranks) or (self._launched and bool(active))
        return went_wrong and not any(is_alive(each.pid) for each in active)

    def _whole_worlds(self) -> Iterator[list[RankState]]:
        """Those of which every rank is accounted for."""
        worlds = defaultdict(list)
        for each in self._states.values():
            if each.rank is not None:
                worlds[each.world, each.size].append(each)
        strangers = [each for each in self._states.values() if each.rank is None]
        for (name, size), members in worlds.items():
            members += strangers if not name else []
            if len(members) >= size > 1:
                yield members

    def judge(self, result: Result) -> Result:
        joined = [each for each in self._heard if each.rank is not None and (each.world or each.step)]
        sizes = tuple(sorted({each.size for each in joined if each.size}))
        facts: dict[str, object] = {"ranks": sizes, "nccl": any(each.nccl for each in joined)}
        if remark := self._remarks.get("needs-gpu"):
            return result.model_copy(update=facts | _needs_gpu(remark.text))
        if result.status in (Status.SKIPPED, Status.NOT_RUN) and not (self._launched and self._mishaps):
            return result.model_copy(update=facts)
        if failure := self._misbound() or self._failure(result):
            facts |= {"status": Status.FAILED, "failure": failure}
        return result.model_copy(update=facts)

    def _misbound(self) -> Failure | None:
        if remark := self._remarks.get("misbound"):
            return Failure(type=MISBOUND, message=remark.text, frames=remark.frames)
        sizes = {each.world: each.size for each in self._heard}
        users = defaultdict(list)
        for use in self._sharing:
            # With fewer devices than ranks, the test only asks for more than there are.
            if sizes.get(use.world, 0) <= self._count:
                users[use.world, use.device].append(use)
        for (_, device), uses in sorted(users.items()):
            if len(uses) > 1:
                text = (
                    f"several ranks give NCCL tensors on GPU {device}, which it refuses. Each needs its own."
                )
                return Failure(
                    type=MISBOUND, message=text, frames=max(uses, key=lambda use: use.rank or 0).frames
                )
        return None

    def _failure(self, result: Result) -> Failure | None:
        """What went wrong first. The exception that pytest saw only says that a process failed."""
        ends = [self._mishaps.get(each.pid, each) for each in self._last_world()]
        blocked = [each for each in ends if each.state in _BLOCKED]
        passed = result.status is Status.PASSED and not self._launched
        if passed and not any(each.nccl and each.state is State.STRANDED for each in ends):
            return None
        raised = [each.failure for each in sorted(ends, key=lambda each: each.rank or 0) if each.failure]
        if passed and raised:
            return None
        shown = picture(ends) if len(ends) > 1 else ""
        if root := next((each for each in raised if each.needs_gpu), next(iter(raised), None)):
            return root.model_copy(update={"ranks": shown if _holds_up(root, blocked) else ""})
        if blocked and not self._was_killed(ends, result):
            return Failure(
                type=HANG, message=shown, frames=culprit(blocked), needs_gpu=_only_on_gloo(blocked)
            )
        if any(each.state is State.CUT_OFF for each in ends) and not self._was_killed(ends, result):
            why = "gloo gave up on a rank that was slow or had finished, and NCCL would not"
            return Failure(type="RuntimeError", message=why, needs_gpu=why)
        if result.failure and result.failure.type == HANG:
            return Failure(type="Crash", message=f"the test waits for ranks that are gone: {shown}")
        return None

    def _was_killed(self, ends: list[RankState], result: Result) -> bool:
        """A rank that died without a word has crashed, or was out of memory."""
        is_stopped = result.failure is not None and result.failure.type == HANG
        died = result.failure is not None and "signal SIG" in result.failure.message
        return died and not is_stopped and any(each.state is State.RUNNING for each in ends)

    def _last_world(self) -> list[RankState]:
        """The one in which something went wrong, and the processes that never got into one."""
        states = list(self._states.values())
        troubled = [*self._mishaps.values(), *(each for each in states if each.state is State.WAITING)]
        members = [each for each in (*troubled, *states[::-1]) if each.rank is not None]
        if not members:
            return []
        name = members[0].world
        found = [each for each in states if each.world == name and (each.rank is not None or not name)]
        return list({each.pid: each for each in found}.values())


def _waits_for_good(rank: RankState) -> bool:
    return rank.state is State.WAITING and rank.step is not None and not rank.step.patient


def _needs_gpu(why: str) -> dict[str, object]:
    return {"status": Status.NEEDS_GPU, "why": f"needs a GPU: {why}", "failure": None, "calls": ()}


def _holds_up(root: Failure, blocked: list[RankState]) -> bool:
    """A test's own assertion, or its closing barrier, leaves nobody waiting outside the test."""

    def is_tests(frames: tuple[Location, ...]) -> bool:
        return not frames or is_test_code(frames[-1].path)

    steps = [each.step for each in blocked if each.step]
    is_check = root.type == "AssertionError" and is_tests(root.frames)
    return not is_check and any(step.op != "barrier" or not is_tests(step.frames) for step in steps)


def _only_on_gloo(blocked: list[RankState]) -> str | None:
    if all(each.nccl and each.step and each.step.op == "send" for each in blocked):
        return "ranks wait in `send`, which NCCL may buffer where gloo does not"
    return None
