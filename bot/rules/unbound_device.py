"""Rule: a rank works on its own CUDA device, and then relies on a current device that it never set."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from bot.model import Kind
from bot.rules.counts import arithmetic
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Program, Trace
from bot.rules.flow.terms import UNKNOWN_KEYWORDS, Op, Term, exclusive, on_same_path, walk
from bot.rules.ranks.binding import binds, builds_mesh, enters_device, is_bound_beforehand, may_bind
from bot.rules.ranks.devices import Use, device_index, indexing, options, target_device, use_of_current
from bot.rules.ranks.evaluation import RankEvaluator
from bot.rules.ranks.identity import is_own_rank
from bot.rules.vocabulary import named_as_rank

_JOINS = (
    "torch.distributed.init_process_group",
    "torch.distributed.init_device_mesh",
    "torch.distributed.device_mesh.init_device_mesh",
    "deepspeed.init_distributed",
)


def unbound_device(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    join = next(iter(trace.find(_joins, Op.CALL)), None)
    if join is None or not (backends := _backends(program, join)):
        return
    if (size := join.argument(3, "world_size")) and size.integer == 1:
        return
    devices = [term for term in on_same_path(indexing(trace), join.site) if _is_own_device(term, join)]
    if not devices:
        return
    terms = on_same_path(trace.terms, join.site)
    binds_later = any(map(binds, terms))
    harmful = _harmful_uses(join, backends, binds_later)
    uses = [(term, use) for term, use in _unbound_uses(program, trace, terms, devices) if use in harmful]
    if binds_later:
        # Work that is done before the ranks meet, such as a reference run, may well share GPU 0.
        joined = {*terms[terms.index(join) :]}
        uses = [(term, use) for term, use in uses if term in joined]
    if not uses or (trace.function and is_bound_beforehand(program, trace.function)):
        return
    term, use = min(uses, key=lambda pair: pair[1] not in (Use.TENSOR, Use.OBJECTS))
    # The entry point is the innermost function that the join, the device and the use all lie under.
    levels = zip(*(each.site.calls for each in (join, devices[0], term)), strict=False)
    depth = len([*takewhile(lambda calls: len(set(calls)) == 1, levels)])
    site = [*devices[0].site.calls, devices[0]][depth].site
    where = f"line {term.site.line}" if term.site.path == site.path else term.location
    message = (
        f"This rank's CUDA device is not made current before `{term.name}` ({where}), which uses the current "
        f"device: it {use.value}. Call `torch.cuda.set_device` with the device as soon as it is known."
    )
    trail = tuple(each.location for each in (*term.site.calls[depth:], term))
    yield StaticEvidence(Kind.DEVICE_BINDING, site.location, message, trail=trail, shows_when_run=True)


def _joins(call: Term) -> bool:
    return call.value in _JOINS


def _backends(program: Program, join: Term) -> list[str]:
    """Lists the possible backends that include NCCL, which is the default where there is CUDA."""
    unknown = join.keywords.get(UNKNOWN_KEYWORDS)
    backend = None if builds_mesh(join) else join.argument(0, "backend", "dist_backend") or unknown
    found = []
    for option in options(backend) if backend else ():
        if option.text or option.name.isupper():
            found.append((option.text or option.name).lower())
        elif option.is_none or option.is_call("get_default_backend_for_device"):
            found.append("nccl")
        elif any(b"nccl" in program.codebase.read(term.site.path) for term in (join, *join.site.calls)):
            # The backend is an option, and the file names NCCL in its default or its help.
            found.append("nccl")
    return [name for name in found if "nccl" in name] if backend else ["nccl"]


def _is_own_device(term: Term, join: Term) -> bool:
    if (number := device_index(term)) is None:
        return False
    # `mp.spawn` passes an index under any name. It is recognised by being used for the rank.
    rank = join.argument(4, "rank")
    spawned = {p.key for p in walk(rank, arithmetic) if p.op is Op.UNKNOWN} if rank else set()
    parts = walk(number, _made_from)
    return any(is_own_rank(p) or p.key in spawned or (p.op is Op.UNKNOWN and named_as_rank(p)) for p in parts)


def _made_from(term: Term) -> tuple[Term, ...]:
    if term.op is Op.INDEX:
        return term.args[1:]
    wraps_a_number = term.is_call("str") or (device_index(term) and not target_device(term))
    return term.parts if wraps_a_number else arithmetic(term)


def _unbound_uses(
    program: Program, trace: Trace, terms: list[Term], devices: list[Term]
) -> Iterator[tuple[Term, Use]]:
    placed = {*filter(target_device, devices)}
    keys = {term.key for term in devices if term not in placed}
    # Rank 0 is right to use GPU 0.
    on_cuda, evaluator = False, RankEvaluator(1)
    for term in terms:
        if binds(term) or (builds_mesh(term) and not on_cuda) or may_bind(program, trace, term, keys):
            return
        on_cuda = on_cuda or term in placed
        if not (use := use_of_current(term)) or any(map(enters_device, term.site.within)):
            continue
        is_reached = evaluator.all_hold(term.site.conditions) is not False
        if is_reached and not exclusive(term.site, devices[0].site):
            yield term, use


def _harmful_uses(join: Term, backends: list[str], binds_later: bool) -> set[Use]:
    # Many programs call `barrier` once and set the device right after.
    harmful = {Use.TENSOR} if binds_later else {Use.TENSOR, Use.STREAM}
    # A group that also has a CPU backend uses that for objects and barriers.
    if any("gloo" not in backend for backend in backends):
        pinned = {"device_id", UNKNOWN_KEYWORDS} & join.keywords.keys() or join.dotted.startswith("deepspeed")
        harmful |= {Use.OBJECTS} if pinned or binds_later else {Use.OBJECTS, Use.BARRIER}
    return harmful
