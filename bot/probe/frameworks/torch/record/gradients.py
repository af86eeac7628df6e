"""Records each model's first gradient. After a step the weights already differ in rounding."""

import weakref
from typing import Any

from .... import arrays
from ....names import is_test_code
from ....protocol import Location
from .contents import RankContents
from .log import RankLog
from .span import TrackedModel

GRADIENT = "backward"
MAX_MODELS = 32
# How often one gradient is read, as passes add to it and the project scales or reduces it.
MAX_LOOKS = 64


def follow(log: RankLog, model: Any) -> None:
    """Starts to track a model, or goes on, before its forward pass."""
    tracked = log.models.get(id(model))
    if tracked and tracked.model() is model:
        span, tracked.is_forwarded = tracked.span, True
        if span.backwards and span.is_comparable:
            span.is_comparable = _read(log, tracked) is not None
    elif log.numbers[GRADIENT] < MAX_MODELS:
        if any(name.endswith(f".{GRADIENT}") for name in log.nudged):
            arrays.nudged((model,), {})
        log.look_at_generators()
        span = log.begin(GRADIENT, Location(path="", line=0))
        span.is_comparable = all(each.grad is None for each in model.parameters())
        log.models[id(model)] = TrackedModel(weakref.ref(model), span)
        with log.unobserved(type(model).__name__, span):
            span.take(log.read(("", model)))


def after_backward(log: RankLog) -> None:
    frame = next(log.project.callers(), None)
    place = frame and log.project.place(frame.f_code.co_filename, frame.f_lineno)
    for tracked in log.models.values():
        span = tracked.span
        if frame and place and tracked.is_forwarded and not is_test_code(place.path):
            span.name, span.place = f"{frame.f_code.co_name}.{GRADIENT}", place
            span.within = [(each.name, each.number) for each in log.calls]
            span.backwards += 1
        else:
            span.is_comparable = False
        tracked.is_forwarded = False
    send(log)


def send(log: RankLog, is_final: bool = False) -> None:
    """Sends the gradients if the project has changed them. The last that were sent count."""
    for tracked in log.models.values():
        span = tracked.span
        if span.is_comparable and span.backwards:
            with log.unobserved(span.name, span):
                log.look_at_generators()
                gradients = _read(log, tracked)
                if gradients and (state := (gradients.inputs(), span.backwards)) != tracked.sent:
                    tracked.sent = state
                    log.send(span, gradients, is_gradient=True)
                span.is_comparable &= gradients is not None and not is_final


def _read(log: RankLog, tracked: TrackedModel) -> RankContents | None:
    """Reads the gradients, or gives None once they are cleared or applied."""
    tracked.looks += 1
    model = tracked.model()
    if model is None or tracked.looks > MAX_LOOKS:
        return None
    gradients = log.read()
    for name, parameter in model.named_parameters():
        if parameter.grad is not None:
            gradients.add_gradient(parameter, name.removeprefix("module."))
    # A rank may have an empty shard.
    if not gradients.terms and not any(array.any() for array in gradients.data):
        return None
    return gradients if log.read(("", model)).inputs() == tracked.span.inputs else None
