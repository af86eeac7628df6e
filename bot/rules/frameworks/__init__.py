"""The APIs that rules and edits know. To add a framework, describe it in a file here and list it below."""

from collections.abc import Callable, Iterable

from bot.rules.frameworks import jax, torch
from bot.rules.frameworks.api import FrameworkApi

FRAMEWORKS = {api.package: api for api in (jax.API, torch.API)}


def _of_all(field: Callable[[FrameworkApi], Iterable[str]]) -> tuple[str, ...]:
    return tuple(name for api in FRAMEWORKS.values() for name in field(api))


COUNT_QUERIES = _of_all(lambda api: api.count_queries)
DEVICE_LISTINGS = _of_all(lambda api: api.device_listings)
TAKE_A_COUNT = _of_all(lambda api: api.take_a_count)
MAPS = _of_all(lambda api: api.maps)
RUN_ON_DEVICES = _of_all(lambda api: api.run_on_devices)
COLLECTIVES = _of_all(lambda api: api.collectives)
FILL_A_LIST = _of_all(lambda api: api.fill_a_list)
BACKEND_SETTINGS = _of_all(lambda api: api.backend_settings)
