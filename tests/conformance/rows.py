"""All rows, by name. As a program, it runs one."""

import sys

from . import cuda, models, nccl, work
from .row import ROWS

__all__ = ["ROWS", "cuda", "models", "nccl", "work"]

if __name__ == "__main__":
    ROWS[sys.argv[1]].launch()
