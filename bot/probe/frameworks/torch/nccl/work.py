"""Makes gloo's `Work` behave as NCCL's, which may be waited for twice, or only by `synchronize`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from ....patching import around
from ....ranks.monitor import PendingCollective
from .. import private
from ..cuda.visibility import is_called_directly


@dataclass
class _Started:
    step: PendingCollective
    # What the operation fills.
    outputs: Any
    is_done: bool = False


class Works:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._started: WeakKeyDictionary[Any, _Started] = WeakKeyDictionary()
        # Those that nobody has waited for. gloo cancels a send or receive whose `Work` is dropped.
        self.open: list[Any] = []
        self._is_completed = torch.distributed.Work.is_completed

        class Joined(torch.distributed.Work):  # type: ignore[misc]
            """One `Work` for several."""

            def __init__(self, works: Sequence[Any]) -> None:
                super().__init__()
                self._works = works

            def wait(self, *args: Any, **kwargs: Any) -> bool:
                return all(each.wait(*args, **kwargs) for each in self._works)

            def is_completed(self) -> bool:
                return all(each.is_completed() for each in self._works)

        self.joined = Joined

    def add(self, result: Any, step: PendingCollective, outputs: Any) -> None:
        """Follows the work in an operator's result."""
        # The caller gets this very object, if it still exists.
        self._last = self._torch.distributed.Work.unbox(result[-1] if isinstance(result, tuple) else result)
        self._started[self._last] = _Started(step, outputs)
        # PyTorch's own code waits for its work, and may do so unseen.
        if is_called_directly():
            self.open = [*(each for each in self.open if not self._is_completed(each)), self._last]

    def install(self) -> None:
        torch, work_class = self._torch, self._torch.distributed.Work

        @around(work_class, "wait")
        def waiting(wait: Any, work: Any, *args: Any, **kwargs: Any) -> Any:
            """A second wait of gloo's would take another message, or copy the result again."""
            started = self._started.get(work)
            if started and started.is_done:
                return True
            self.open = [each for each in self.open if each is not work]
            result = wait(work, *args, **kwargs)
            if started:
                started.is_done = True
            return result

        @around(work_class, "is_completed")
        def asking(ask: Any, work: Any) -> Any:
            """Some of gloo's work finishes only in a wait, which is short once all peers have come."""
            started = self._started.get(work)
            return started.step.is_met and work.wait() if started else ask(work)

        @around(work_class, "get_future")
        def future_of(get: Any, work: Any) -> Any:
            """NCCL's future runs its callbacks at once, so collectives in them keep their order."""
            if work not in self._started:
                return get(work)
            work.wait()
            with suppress(RuntimeError):
                return get(work)
            future = torch.futures.Future()
            future.set_result(private.TREE_LEAVES(self._started[work].outputs))
            return future

        def synchronizing(synchronize: Any, *args: Any, **kwargs: Any) -> None:
            synchronize(*args, **kwargs)
            for work in self.open:
                work.wait()

        for module in filter(None, [torch.cuda, getattr(torch, "accelerator", None)]):
            around(module, "synchronize")(synchronizing)
