"""What was seen of a test's training, gathered from its ranks' messages."""

from dataclasses import dataclass, field, replace

from bot.probe.protocol import Location, Setup, Step, Trained


@dataclass(frozen=True)
class RankTraining:
    setup: Setup = field(default_factory=lambda: Setup(weights={}))
    # The first few updates; the learning rate of all; a digest of each epoch's order, and its line.
    steps: tuple[Step, ...] = ()
    rates: tuple[float, ...] = ()
    epochs: tuple[tuple[str, Location], ...] = ()
    # Of a script: the digests of each update's samples, and whether some updates are missing from them.
    samples: tuple[tuple[int, ...], ...] = ()
    lacks_samples: bool = False

    @property
    def data_frames(self) -> list[Location]:
        """The project's lines that led to its first forward pass, and then the one that began its loader."""
        return [*self.steps[0].forward, *(at for _, at in self.epochs[:1])]


Ranks = dict[int, RankTraining]


@dataclass(frozen=True)
class Training:
    ranks: Ranks
    # The number of ranks, or of JAX's devices.
    size: int
    # It is a script's, which we have stopped.
    is_stopped: bool = False
    # The same run without dropout and BatchNorm, if it has any.
    steady: Ranks = field(default_factory=dict)
    # One device that repeated those steps, by the rank whose part of the weights is meant; and the same with
    # the weights moved by one rounding step.
    repeated: Ranks = field(default_factory=dict)
    nudged: Ranks = field(default_factory=dict)
    # Why one device could not repeat them.
    why: str = ""
    # Of a resumed script: the run that saved, and one that resumed on its devices, if this does not.
    saved: Ranks = field(default_factory=dict)
    control: Ranks = field(default_factory=dict)

    @property
    def first(self) -> RankTraining:
        return self.ranks[min(self.ranks)]


class TrainingTracker:
    def __init__(self) -> None:
        # By size and rank: the trainer's id, and what it has sent. A later world replaces an earlier one.
        self._seen: dict[tuple[int, int], tuple[str, RankTraining]] = {}

    def take(self, message: Trained) -> None:
        trainer, own = self._seen.get(key := (message.size, message.rank), ("", RankTraining()))
        own = own if trainer == message.trainer else RankTraining()
        self._seen[key] = (
            message.trainer,
            replace(
                own,
                setup=message.setup or own.setup,
                steps=(*own.steps, message.step) if message.step else own.steps,
                rates=own.rates if message.rate is None else (*own.rates, message.rate),
                epochs=(*own.epochs, message.epoch) if message.epoch else own.epochs,
                samples=(*own.samples, message.samples) if message.samples else own.samples,
                lacks_samples=own.lacks_samples or message.is_last_told,
            ),
        )

    def training(self) -> Training | None:
        """Gives that of the largest world."""
        size = max((size for size, _ in self._seen), default=0)
        ranks = {rank: each for (own, rank), (_, each) in sorted(self._seen.items()) if own == size}
        return Training(ranks, size) if any(each.steps or each.setup.why for each in ranks.values()) else None
