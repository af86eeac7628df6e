"""Replays the queued calls. The tests are over by now, so nothing here can change an outcome."""

import importlib.util
import os
import signal
import threading

from ..channel import Channel
from ..project import Project
from ..protocol import ProbeJob, Replay, Replayed
from .lockdown import Blocked, lock_down
from .queue import ReplayQueue
from .rank_call import RankCaller
from .recording import Recording

# For one recorded call. A loop may never end at a count that its author did not think of.
MAX_SECONDS, GRACE_SECONDS = 20, 5

# A replay to report, why there is none, or None if the function shares nothing out.
_Played = Replay | str | None


def replay_all(queue: ReplayQueue, job: ProbeJob, channel: Channel) -> None:
    if not queue.tests:
        return
    if importlib.util.find_spec("numpy") is None:
        for test in queue.tests:
            channel.send(Replayed(test, unrecorded=("replay needs NumPy",)))
        return
    lock_down(channel.fd)
    signal.signal(signal.SIGALRM, _too_slow)
    played: dict[object, _Played] = {}

    def outcome(recording: Recording) -> _Played:
        if (identity := recording.identity) not in played:
            played[identity] = _replay(recording, job, channel.project)
        return played[identity]

    def is_covered(recording: Recording, kept: dict[Recording, None]) -> bool:
        """Whether a caller shares out the data too. Only the outermost such function is judged."""
        outer = recording.within
        if outer is None:
            return False
        played = outcome(outer) if outer in kept else None
        return (isinstance(played, Replay) and bool(played.lines)) or is_covered(outer, kept)

    for test, kept in queue.tests.items():
        outermost = {each.identity: each for each in kept if not is_covered(each, kept)}
        outcomes = [outcome(recording) for recording in outermost.values()]
        replays = tuple(each for each in outcomes if isinstance(each, Replay))
        channel.send(Replayed(test, replays, tuple(each for each in outcomes if isinstance(each, str))))


def _replay(recording: Recording, job: ProbeJob, project: Project) -> _Played:
    # These need NumPy.
    from .resuming import ResumeReplayer
    from .samplers import SamplerReplayer
    from .shards import ShardReplayer

    name = recording.function.name
    # The alarm's handler does not run while native code waits.
    last_resort = threading.Timer(MAX_SECONDS + GRACE_SECONDS, os._exit, [1])
    try:
        signal.alarm(MAX_SECONDS)
        last_resort.start()
        if recording.resumable:
            return ResumeReplayer(recording, project).replay(job.replay_counts)
        caller = RankCaller(recording, project)
        return ShardReplayer(caller).replay(job.replay_counts) or SamplerReplayer(caller).replay(
            job.replay_counts
        )
    except Blocked as effect:
        return f"`{name}` was not replayed: it {effect}"
    except Exception as error:
        return f"`{name}` could not be replayed: {type(error).__name__}"
    finally:
        signal.alarm(0)
        last_resort.cancel()


def _too_slow(number: int, frame: object) -> None:
    raise Blocked(f"takes more than {MAX_SECONDS} s")
