"""One package for each framework. To add one, write its `Framework` and `Adapter`, and list it here."""

from . import jax, torch
from .interface import Framework

FRAMEWORKS: dict[str, Framework] = {each.package: each for each in (jax.Jax(), torch.Torch())}
