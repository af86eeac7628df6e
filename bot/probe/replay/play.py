"""Replays the tape. The tests are over by now, so nothing here can change an outcome."""

from __future__ import annotations

import importlib.util

from ..job import Channel, Job, Project
from .lockdown import Blocked, lock_down
from .tape import Recording, Tape


def replay_all(tape: Tape, job: Job, project: Project, channel: Channel) -> None:
    if not tape.tests:
        return
    if importlib.util.find_spec("numpy") is None:
        for test in tape.tests:
            channel.send("replayed", test=test, replays=[], unrecorded=["replay needs NumPy"])
        return
    from .trials import Player

    lock_down(channel.fd)
    played: dict[Recording, dict[str, object] | str | None] = {}

    def outcome(recording: Recording) -> dict[str, object] | str | None:
        if recording not in played:
            try:
                played[recording] = Player(recording, project).replay(job.replay_counts)
            except Blocked as effect:
                played[recording] = f"`{recording.function.name}` was not replayed: it {effect}"
            except Exception as error:
                played[recording] = (
                    f"`{recording.function.name}` could not be replayed: {type(error).__name__}"
                )
        return played[recording]

    def is_covered(recording: Recording) -> bool:
        """The outermost function that shares out answers for those that it calls."""
        outer = recording.within
        return outer is not None and (isinstance(outcome(outer), dict) or is_covered(outer))

    for test, recordings in tape.tests.items():
        outcomes = [outcome(recording) for recording in recordings if not is_covered(recording)]
        replays = [each for each in outcomes if isinstance(each, dict)]
        channel.send(
            "replayed", test=test, replays=replays, unrecorded=[e for e in outcomes if isinstance(e, str)]
        )
