"""Follows what a test's ranks say of themselves, and concludes how the test ended."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from bot.model import Status
from bot.probe.names import is_test_code
from bot.probe.protocol import (
    Activity,
    Collective,
    DeviceUsed,
    GpuNeeded,
    Indivisible,
    Location,
    Locations,
    PhaseEnded,
    Raised,
    RankState,
    WrongDevice,
)
from bot.run.failure import Failure, FailureKind
from bot.run.results import RunResult

RankMessage = RankState | DeviceUsed | GpuNeeded | WrongDevice | PhaseEnded
BLOCKED = (Activity.WAITING, Activity.STRANDED)


class RankTracker:
    def __init__(self, count: int, as_ranks: bool) -> None:
        """`as_ranks` says that pytest itself runs as every rank."""
        self._count, self._as_ranks = count, as_ranks
        self.forget()

    def forget(self) -> None:
        # By process and world. A process that joins another world has left the one before.
        self._states: dict[tuple[int, str], RankState] = {}
        self.begin()

    def begin(self) -> None:
        """Starts a test. Ranks that still run may serve this one too."""
        self._states = {key: each for key, each in self._states.items() if each.activity is Activity.RUNNING}
        self._heard: list[RankState] = []
        # The first error of each process stands for it, whatever its launcher has it do afterwards.
        self._errors: dict[int, RankState] = {}
        self._needs_gpu: GpuNeeded | None = None
        self._doubt: GpuNeeded | None = None
        self._wrong_device: WrongDevice | None = None
        self._uses: list[DeviceUsed] = []
        self.changes = 0
        # The running ranks that used the CPU when they were last looked at.
        self.computing: set[int] = set()

    @property
    def running(self) -> list[int]:
        return [
            each.pid for each in self._states.values() if each.activity is Activity.RUNNING and each.world
        ]

    def take(self, message: RankMessage) -> None:
        self.changes += 1
        match message:
            case GpuNeeded(if_passed=True):
                self._doubt = self._doubt or message
            case PhaseEnded():
                self.forget()
            case GpuNeeded():
                self._needs_gpu = self._needs_gpu or message
            case WrongDevice():
                self._wrong_device = self._wrong_device or message
            case DeviceUsed():
                self._uses.append(message)
            case RankState():
                self._states.pop((message.pid, ""), None)
                self._states[message.pid, message.world] = message
                self._heard.append(message)
                if message.activity in (Activity.RAISED, Activity.STRANDED, Activity.CUT_OFF):
                    self._errors.setdefault(message.pid, message)

    def stuck(self, is_alive: Callable[[int], bool]) -> list[int]:
        """Gives the processes that wait in a world where no rank can come to them."""
        for world in self._whole_worlds():
            alive = [each for each in world if is_alive(each.pid)]
            waiting = [each.pid for each in alive if _waits_for_good(each)]
            # Ranks that are all on their way into a world are only slow.
            is_forming = not world[0].world and len(waiting) == len(world)
            if waiting and not is_forming and not any(each.activity is Activity.RUNNING for each in alive):
                return waiting
        return []

    def joins_alone(self, pid: int) -> bool:
        """Whether this process waits for a world to form, and no other has begun to join."""
        states = [each for each in self._states.values() if each.activity is not Activity.LEFT]
        is_joining = all(each.pid == pid and not each.world and _waits_for_good(each) for each in states)
        return bool(states) and is_joining and not self._as_ranks

    def cannot_form(self, is_alive: Callable[[int], bool]) -> bool:
        """Whether enough processes wait for a world to form, but some under the same rank."""
        return any(
            all(not each.world and _waits_for_good(each) and is_alive(each.pid) for each in world)
            and len({each.rank for each in world}) < world[0].size
            for world in self._whole_worlds()
        )

    def are_gone(self, is_alive: Callable[[int], bool]) -> bool:
        """Whether all ranks have ended, some with an error. Their parent may be waiting for a result."""
        ranks = [each for each in self._states.values() if each.size > 1]
        active = [each for each in ranks if each.activity in (Activity.RUNNING, Activity.WAITING)]
        # Pools end their workers without a word. Pytest's own ranks always say that they leave.
        went_wrong = any(each.pid in self._errors for each in ranks) or (self._as_ranks and bool(active))
        return went_wrong and not any(is_alive(each.pid) for each in active)

    def judge(self, result: RunResult) -> RunResult:
        """Puts what the ranks showed in the place of what pytest saw."""
        joined = [each for each in self._heard if each.rank is not None and (each.world or each.collective)]
        sizes = tuple(sorted({each.size for each in joined if each.size}))
        result = replace(result, ranks=sizes, nccl=any(each.nccl for each in joined))
        if self._needs_gpu:
            return replace(_needing_gpu(result, self._needs_gpu), calls=(), joint_calls=())
        if result.status in (Status.SKIPPED, Status.NOT_RUN) and not (self._as_ranks and self._errors):
            return result
        if result.status is not Status.PASSED and (rank := self._taken_twice()) is not None:
            why = f"its ranks could not be started: several processes took rank {rank}"
            return replace(result, status=Status.NOT_RUN, why=why, gap=True, failure=None)
        use = self._wrong_device or self._shared_device()
        if not use and self._is_only_slow(result):
            said = "it was stopped while a rank still computed"
            is_timeout = result.failure and result.failure.kind is FailureKind.TIMEOUT
            slow = result.failure if is_timeout else Failure(FailureKind.TIMEOUT, message=said)
            return replace(result, status=Status.TIMED_OUT, failure=slow)
        failure = (
            Failure(FailureKind.WRONG_DEVICE, frames=use.frames, wrong_device=use)
            if use
            else self._failure(result)
        )
        if failure:
            return replace(result, status=Status.FAILED, failure=failure)
        return _needing_gpu(result, self._doubt) if self._doubt and result.status is Status.PASSED else result

    def _is_only_slow(self, result: RunResult) -> bool:
        """Whether a time limit, ours or the test's own, found ranks waiting for one that was on its way."""
        if self._errors or not (result.failure and result.failure.is_time_limit):
            return False
        is_waiting = any(each.activity is Activity.WAITING for each in self._states.values())
        return is_waiting and not self.computing.isdisjoint(self.running)

    def _taken_twice(self) -> int | None:
        """Gives a rank under which two of the processes that we started tried to join."""
        joining = [each for each in self._states.values() if not each.world and each.rank is not None]
        ranks = [each.rank for each in joining if self._as_ranks and each.size > 1]
        return next((rank for rank in ranks if ranks.count(rank) > 1), None)

    def _whole_worlds(self) -> Iterator[list[RankState]]:
        """Yields the worlds of which every rank is accounted for."""
        worlds = defaultdict(list)
        for each in self._states.values():
            if each.rank is not None:
                worlds[each.world, each.size].append(each)
        unjoined = [each for each in self._states.values() if each.rank is None]
        for (name, size), members in worlds.items():
            members += unjoined if not name else []
            if len(members) >= size > 1:
                yield members

    def _shared_device(self) -> WrongDevice | None:
        sizes = {each.world: each.size for each in self._heard}
        users = defaultdict(list)
        for use in self._uses:
            # With fewer devices than ranks, the test only asks for more than there are.
            if sizes.get(use.world, 0) <= self._count:
                users[use.world, use.device].append(use)
        for (_, device), uses in sorted(users.items()):
            if len(uses) > 1:
                return WrongDevice("shared", max(uses, key=lambda use: use.rank or 0).frames, device=device)
        return None

    def _failure(self, result: RunResult) -> Failure | None:
        """Finds what went wrong first. The exception that pytest saw only says that a process failed."""
        ends = sorted(
            (self._errors.get(each.pid, each) for each in self._last_world()), key=lambda each: each.rank or 0
        )
        blocked = [each for each in ends if each.activity in BLOCKED]
        raised = [each.raised for each in ends if each.raised] if ends else self._passed_on(result)
        is_stranded = any(each.nccl and each.activity is Activity.STRANDED for each in ends)
        if result.status is Status.PASSED and not self._as_ranks and (raised or not is_stranded):
            return None
        shown = tuple(ends) if len(ends) > 1 else ()
        if first := next((each for each in raised if each.needs_gpu), next(iter(raised), None)):
            failure = Failure.of(first, self._count)
            return replace(failure, ranks=shown) if _holds_up(failure, blocked) else failure
        was_stopped = bool(result.failure and result.failure.kind is FailureKind.DEADLOCK)
        # A rank that died without a word has crashed, or was out of memory.
        died = bool(result.failure and "signal SIG" in result.failure.message)
        if died and any(each.activity is Activity.RUNNING for each in ends):
            return None
        if blocked:
            sizes, why = _unequal_shards(shown, self._count), _only_on_gloo(blocked)
            return Failure(
                FailureKind.DEADLOCK,
                frames=_blamed(blocked),
                indivisible=sizes,
                ranks=tuple(ends),
                needs_gpu=why,
            )
        if any(each.activity is Activity.CUT_OFF for each in ends):
            why = "gloo gave up on a rank that was slow or had finished, and NCCL would not"
            return Failure(FailureKind.RAISED, "RuntimeError", why, needs_gpu=why)
        gone = Failure(FailureKind.CRASH, message="the test waits for ranks that are gone", ranks=shown)
        return gone if was_stopped else None

    def _passed_on(self, result: RunResult) -> list[Raised]:
        """Gives the errors from before any group was made that the test's own exception quotes."""
        said = result.failure.message if result.failure else ""
        errors = (each.raised for each in self._errors.values() if each.raised)
        return [each for each in errors if f"{each.type}: {each.message}".removesuffix(": ") in said]

    def _last_world(self) -> list[RankState]:
        """Gives the world in which something went wrong, with the processes that never got into one."""
        states = list(self._states.values())
        troubled = [*self._errors.values(), *(each for each in states if each.activity is Activity.WAITING)]
        members = [each for each in (*troubled, *states[::-1]) if each.rank is not None]
        if not members:
            return []
        name = members[0].world
        found = [each for each in states if each.world == name and (each.rank is not None or not name)]
        return list({each.pid: each for each in found}.values())


def _needing_gpu(result: RunResult, message: GpuNeeded) -> RunResult:
    return replace(result, status=Status.NEEDS_GPU, why=f"needs a GPU: {message.why}", failure=None)


def _waits_for_good(rank: RankState) -> bool:
    return rank.activity is Activity.WAITING and rank.collective is not None and not rank.collective.times_out


def _holds_up(failure: Failure, blocked: Sequence[RankState]) -> bool:
    """Whether an exception leaves ranks waiting. A test's own assertion or closing barrier does not count."""

    def is_tests(frames: Locations) -> bool:
        return not frames or is_test_code(frames[-1].path)

    waits = [each.collective for each in blocked if each.collective]
    is_check = failure.type == "AssertionError" and is_tests(failure.frames)
    return not is_check and any(each.op != "barrier" or not is_tests(each.frames) for each in waits)


def _blamed(blocked: Sequence[RankState]) -> Locations:
    """Chooses the stack to point at. It must be the same at every count, so it does not go by rank."""

    def order(wait: Collective) -> tuple[bool, bool, bool, str, int]:
        last = wait.frames[-1] if wait.frames else Location("", 0)
        return not wait.frames, is_test_code(last.path), wait.op == "barrier", last.path, last.line

    waits = [each.collective for each in blocked if each.collective]
    return min(waits, key=order).frames if waits else ()


def _unequal_shards(ranks: Sequence[RankState], count: int) -> Indivisible | None:
    """Recognises all ranks waiting in one gathering, with the sizes that `chunk` or `tensor_split` leaves."""
    waits = [each.collective for each in ranks if each.collective and each.activity in BLOCKED]
    is_gathering = all(each.op in ("gather", "all_gather") and len(each.sizes) == 1 for each in waits)
    # The sizes of two ranks show no pattern: their data may be ragged by nature.
    if not is_gathering or not len(waits) == count > 2 or len({(w.dtype, w.frames[-1:]) for w in waits}) > 1:
        return None
    sizes = [each.sizes[0] for each in waits]
    first, last = sizes[0], sizes[-1]
    if len(set(sizes)) != 2 or sizes != sorted(sizes, reverse=True):
        return None
    is_cut = sizes.count(last) == 1 or first % (first - last) == 0
    return Indivisible(account="the shards are unequal") if is_cut else None


def _only_on_gloo(blocked: Sequence[RankState]) -> str | None:
    waits = [each.collective for each in blocked if each.collective]
    # Nothing is buffered before two ranks have met.
    sends = [each.op == "send" and each.held in ("", "queue") for each in waits]
    is_queued = any(each.held == "queue" for each in waits)
    if all(each.nccl for each in blocked) and (all(sends) or (is_queued and any(sends))):
        return "ranks wait in `send`, which NCCL may buffer where gloo does not"
    # The simulation holds up the whole rank, and NCCL only its work in that group.
    if is_queued and len({each.group for each in waits}) > 1:
        return "a rank has work queued behind a receive whose sender waits in another group"
    return None
