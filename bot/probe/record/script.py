"""Records the compiled functions that a script calls. Of its training step, only the random draws count."""

from __future__ import annotations

import os
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from .. import arrays
from ..protocol import CallInputs, Replayed, ScriptCall
from .bounds import CALLS_PER_FUNCTION
from .functions import Function
from .recorder import Recorder
from .wrapping import is_compiled

if TYPE_CHECKING:
    from ..instruments import Instruments
    from ..script.progress import Progress


class ScriptRecorder(Recorder):
    """It sends each call as that ends, since the script may be stopped at any step."""

    def __init__(self, instruments: Instruments, progress: Progress) -> None:
        super().__init__(instruments)
        self._channel, self._progress = instruments.channel, progress

    def begin(self) -> None:
        self._owner = os.getpid(), threading.get_ident()
        self._imports.after("jax", self._install)

    def _install(self, jax: object) -> None:
        for install in self.before_first_test:
            install()

    def _around(self, function: Function, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._open:
            return super()._around(function, target, args, kwargs)
        if not is_compiled(target) or function.calls >= CALLS_PER_FUNCTION or arrays.is_tracing():
            return target(*args, **kwargs)
        # The script has defined its functions by now. What was drawn so far is not this call's.
        self.wrapping.wrap_new_modules()
        self.shared_draws()
        # An earlier step may still be running, and its update is not this call's. Its error is the script's.
        with suppress(Exception):
            sys.modules["jax"].effects_barrier()
        updates, self._calls = self._progress.updates, []
        result = super()._around(function, target, args, kwargs)
        for call in (each for each in self._calls[:1] if each.wanted):
            sent = call.as_sent(None, "", self._hidden(call))
            if updates != self._progress.updates:
                # Training is compared in a way that allows for a rate or a loss that follows the count.
                function.calls, sent = CALLS_PER_FUNCTION, replace(sent, inputs=CallInputs(), outputs=())
            self._channel.send(ScriptCall(sent))
        if self._unrecorded:
            self._channel.send(Replayed("", unrecorded=tuple(sorted(self._unrecorded))))
            self._unrecorded.clear()
        return result
