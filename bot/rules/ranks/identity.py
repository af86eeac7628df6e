"""Recognises the terms that give a process's own rank."""

from bot.probe.names import words
from bot.rules.flow import Op, Term

GLOBAL_VARIABLES = frozenset({"RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"})
_VARIABLES = GLOBAL_VARIABLES | {"LOCAL_RANK", "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK"}
# With any other word, a rank is another process's (`src_rank`) or no process's (`lora_rank`).
_OWN = {
    "get", "my", "cur", "current", "global", "local", "world", "process", "proc", "dist", "distributed",
    "ddp", "dp", "tp", "pp", "cp", "data", "tensor", "pipeline", "context", "model", "parallel", "safe",
}  # fmt: skip
_FIRST = {"main", "master", "primary", "chief", "zero"}
_BESIDE_FIRST = {"is", "process", "proc", "rank", "global", "local", "world"}


def variable(term: Term) -> str:
    """The name in `os.environ[name]`, `os.environ.get(name)` or `os.getenv(name)`."""
    if term.op is Op.INDEX or term.is_call("get", "getenv"):
        return next((arg.text for arg in term.args[:2] if arg.text and arg.text.isupper()), "")
    return ""


def is_opaque(term: Term) -> bool:
    """Whether only its names can tell what it is."""
    if term.op is Op.CALL:
        return not term.is_call("int", "bool", "len", "dim", "min", "max")
    return term.op in (Op.UNKNOWN, Op.ATTRIBUTE, Op.INDEX, Op.MODULE) and term.name != "ndim"


def is_own_rank(term: Term) -> bool:
    if variable(term) in _VARIABLES:
        return True
    return is_opaque(term) and any(
        (said[-1:] == ("rank",) and _OWN.issuperset(said[:-1])) or said[-2:] == ("process", "index")
        for said in map(words, _first_names(term))
    )


def is_local_rank(term: Term) -> bool:
    """A method may be a mesh's, whose `get_local_rank` is the rank along an axis."""
    if variable(term) in _VARIABLES - GLOBAL_VARIABLES:
        return True
    return is_opaque(term) and term.op is not Op.CALL and ("local", "rank") in map(words, _first_names(term))


def is_first_rank(term: Term) -> bool:
    """Whether it is named like `is_main_process`, `master_process`, `is_global_zero` or `is_rank0`."""
    for name in _first_names(term) if is_opaque(term) else ():
        said = set(words(name)) | ({"zero"} if name.endswith(("rank0", "rank_0")) else set())
        # `is_zero` is about a number, and `is_zero3` about DeepSpeed's ZeRO.
        if said == {"is", "zero"}:
            continue
        if said & _FIRST and said & {"is", "process"} and said <= _FIRST | _BESIDE_FIRST:
            return True
    return False


def tells_the_rank(term: Term) -> bool:
    return is_own_rank(term) or is_first_rank(term)


def _first_names(term: Term) -> tuple[str, ...]:
    """The names that a value had at its source. Later ones mislead: a helper may call any number `rank`."""
    return (term.name, *term.names[:1])
