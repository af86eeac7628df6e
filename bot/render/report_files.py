"""Reads the reports that shards have written, and joins them."""

import json
from collections.abc import Sequence
from pathlib import Path

from bot.model import Report, Unchecked
from bot.render.merging import merged

MAX_REPORT_BYTES = 64 * 2**20


def merge_files(paths: Sequence[Path]) -> Report:
    """A folder stands for the JSON files below it. A file that cannot be read is a lost shard."""
    reports, lost = [], []
    files = (each for path in paths for each in (sorted(path.rglob("*.json")) if path.is_dir() else [path]))
    for file in files:
        try:
            if file.stat().st_size > MAX_REPORT_BYTES:
                raise OSError(0, f"it is larger than {MAX_REPORT_BYTES >> 20} MiB")
            reports.append(Report.model_validate(json.loads(file.read_bytes())))
        except OSError as error:
            lost.append(Unchecked(what=str(file), why=f"it cannot be read: {error.strerror}", gap=True))
        except (ValueError, RecursionError):
            why = "it is not a complete report from `check --format json`"
            lost.append(Unchecked(what=str(file), why=why, gap=True))
    return merged(reports, lost)
