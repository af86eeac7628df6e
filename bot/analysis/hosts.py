"""Tells whether code shows that it is meant for several hosts."""

import re

from bot.analysis.codebase import Codebase
from bot.analysis.folders import basename
from bot.policy import CONFIG_PATHS
from bot.probe.names import is_test_code

NODES = re.compile(
    rb"(?:\bnnodes|num[-_]machines|(?:--|args\.)(?:num[-_])?nodes)\b(?![= ]+1\b)|(?:node|machine)[-_]rank"
    rb"|multi[- ]?node|SLURM_PROCID|(?-i:GROUP_RANK)"
    rb"|\b(?:several|multiple|two|[2-9]) (?:nodes|machines|hosts)",
    re.IGNORECASE,
)
ONE_NODE = re.compile(
    rb"(?:single|one)[- ](?:node|machine|host)|--standalone|nnodes[= ]1\b|spawn\(", re.IGNORECASE
)
_GLOBAL_RANK = re.compile(rb"\bget_rank\(\)|\bRANK\b|global_rank")
LAUNCH_SCRIPTS = (".sh", ".sbatch", ".slurm")
_OF_JAX = (
    *(b"jax.process_index(", b"jax.process_count(", b"multihost_utils", b"jax.distributed.initialize"),
    *(b"make_array_from_process_local_data(", b"make_array_from_callback("),
)
# Looking for these first spares most files the pattern, which is slow.
_WORDS = (b"node", b"machine", b"hosts", b"SLURM", b"GROUP_RANK")
_IN_CONFIG = re.compile(rb"(?im)^(?:\xef\xbb\xbf)?hosts:[\s\d,\[-]*[2-9]")


def speaks_of_hosts(text: bytes) -> bool:
    is_of_torch = b"torch" in text and any(each in text for each in _WORDS)
    return any(each in text for each in _OF_JAX) or (is_of_torch and bool(NODES.search(text)))


def tells_ranks_apart(text: bytes) -> bool:
    """Code that has both a local rank and a global one expects them to differ, unless it says otherwise."""
    return bool(re.search(rb"(?i:local_rank)", text) and _GLOBAL_RANK.search(text)) and not ONE_NODE.search(
        text
    )


def is_for_several_hosts(codebase: Codebase) -> bool:
    if any(
        _IN_CONFIG.search(codebase.read_or_empty(path)) for path in CONFIG_PATHS if path in codebase.paths
    ):
        return True
    files = (
        path
        for path in codebase.paths
        if path.endswith((".py", *LAUNCH_SCRIPTS)) or basename(path).upper().startswith("README")
    )
    return any(speaks_of_hosts(codebase.read_or_empty(path)) for path in files if not is_test_code(path))
