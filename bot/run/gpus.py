"""A runner's GPUs, and leases on them. No two leases share a device."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from bot.model import Platform, Unchecked, counted, on_devices
from bot.policy import Policy


class Gpus:
    def __init__(self, platform: Platform, ids: Sequence[str], by_bus: bool = False) -> None:
        """`ids` are as CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES takes them.

        `by_bus` says that they are nvidia-smi's indices. CUDA's own put the fastest card first.
        """
        self.platform, self.ids = platform, tuple(ids)
        self._order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if by_bus else {}
        self._mig = any(device.startswith("MIG-") for device in ids)
        self._most = 1 if self._mig else len(ids)
        self._leased: set[str] = set()
        self._returned = threading.Condition()
        self._turn = threading.Lock()

    def fitting(self, counts: Sequence[int]) -> tuple[int, ...]:
        return tuple(count for count in counts if count <= self._most)

    def narrow(self, policy: Policy) -> Policy:
        """Keeps the counts that fit. Probe counts are for silent losses, which the CPU finds more cheaply."""
        return policy.model_copy(update={"counts": self.fitting(policy.counts), "probe_counts": ()})

    def shortfall(self, what: str, counts: Sequence[int]) -> Iterator[Unchecked]:
        if lacking := [count for count in counts if count > self._most]:
            has = "MIG instances, and a process sees one" if self._mig else counted(len(self.ids), "GPU")
            why = f"the runner has only {has}"
            yield Unchecked(what=f"{what} on {on_devices(lacking)}", why=why, gap=True)

    @contextmanager
    def lease(self, count: int) -> Iterator[dict[str, str]]:
        """Waits for that many devices, and gives the variables that confine a process to them."""
        assert count <= self._most
        # Whoever waits keeps the turn, so that small leases cannot starve a large one.
        with self._turn, self._returned:
            self._returned.wait_for(lambda: len(self.ids) - len(self._leased) >= count)
            taken = [device for device in self.ids if device not in self._leased][:count]
            self._leased.update(taken)
        try:
            yield _variables(self.platform, taken) | self._order
        finally:
            with self._returned:
                self._leased.difference_update(taken)
                self._returned.notify_all()


def _variables(platform: Platform, ids: Sequence[str]) -> dict[str, str]:
    devices = ",".join(ids)
    env = {"RANKSWEEP_DEVICES": devices}
    if platform is Platform.CUDA:
        env["CUDA_VISIBLE_DEVICES"] = devices
    elif platform is Platform.ROCM:
        # HIP numbers from zero what the ROCm runtime lets it see.
        env |= {"ROCR_VISIBLE_DEVICES": devices, "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(len(ids))))}
    return env


def confined(env: Mapping[str, str], lease: Mapping[str, str]) -> dict[str, str]:
    """Adds a lease's variables. HIP's is taken away: it would override a rank's choice through CUDA's."""
    return {
        name: value for name, value in {**env, **lease}.items() if not lease or name != "HIP_VISIBLE_DEVICES"
    }
