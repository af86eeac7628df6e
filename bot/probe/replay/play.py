"""Replays the tape. The tests are over by now, so nothing here can change an outcome."""

from __future__ import annotations

import importlib.util
import signal

from ..job import Channel, Job, Project
from .lockdown import Blocked, lock_down
from .recording import Recording
from .stage import Stage
from .tape import Tape

# For one recorded call. A loop may never end at a count that its author did not think of.
MAX_SECONDS = 20

# A replay to report, why there is none, or None if the function shares nothing out.
Outcome = dict[str, object] | str | None


def replay_all(tape: Tape, job: Job, project: Project, channel: Channel, event: str = "replayed") -> None:
    if not tape.tests:
        return
    if importlib.util.find_spec("numpy") is None:
        for test in tape.tests:
            channel.send(event, test=test, replays=[], unrecorded=["replay needs NumPy"])
        return
    lock_down(channel.fd)
    signal.signal(signal.SIGALRM, _too_slow)
    played: dict[object, Outcome] = {}

    def outcome(recording: Recording) -> Outcome:
        if (identity := recording.identity) not in played:
            played[identity] = _replay(recording, job, project)
        return played[identity]

    def is_covered(recording: Recording, kept: dict[Recording, None]) -> bool:
        """The outermost function that shares out answers for those that it calls."""
        outer = recording.within
        if outer is None:
            return False
        played = outcome(outer) if outer in kept else None
        return (isinstance(played, dict) and bool(played["lines"])) or is_covered(outer, kept)

    for test, kept in tape.tests.items():
        outermost = {each.identity: each for each in kept if not is_covered(each, kept)}
        outcomes = [outcome(recording) for recording in outermost.values()]
        channel.send(
            event,
            test=test,
            replays=[each for each in outcomes if isinstance(each, dict)],
            unrecorded=[each for each in outcomes if isinstance(each, str)],
        )


def _replay(recording: Recording, job: Job, project: Project) -> Outcome:
    # These need NumPy.
    from .epochs import Epochs
    from .trials import Player

    name = recording.function.name
    try:
        signal.alarm(MAX_SECONDS)
        stage = Stage(recording, project)
        played = Player(stage).replay(job.replay_counts) or Epochs(stage).replay(job.replay_counts)
        return played and {"function": name, "place": recording.function.place, **played}
    except Blocked as effect:
        return f"`{name}` was not replayed: it {effect}"
    except Exception as error:
        return f"`{name}` could not be replayed: {type(error).__name__}"
    finally:
        signal.alarm(0)


def _too_slow(number: int, frame: object) -> None:
    raise Blocked(f"takes more than {MAX_SECONDS} s")
