"""On real GPUs a result counts only if the framework had the platform and the count that were asked for."""

from bot.model import Platform, Status, on_devices
from bot.run.events import Event, Finished
from bot.run.results import Backend


def verified(event: Event, platform: Platform, count: int) -> Event:
    if not isinstance(event, Finished):
        return event
    for backend in event.result.backends:
        if why := fault(backend, platform, count):
            # With `devices` gone, no later reading can put another reason in the place of this one.
            update = {"status": Status.NOT_RUN, "why": why, "gap": True, "failure": None, "devices": None}
            return event.model_copy(update={"result": event.result.model_copy(update=update)})
    return event


def fault(backend: Backend, platform: Platform, count: int) -> str | None:
    if backend.platform == "cpu":
        return f"{backend.framework} fell back to the CPU; check that its {platform} build is installed"
    if backend.platform != platform:
        return f"{backend.framework}'s platform was {backend.platform}, not {platform}"
    if backend.count != count:
        return f"{backend.framework} ran on {on_devices([backend.count])}, another count than was asked"
    return None
