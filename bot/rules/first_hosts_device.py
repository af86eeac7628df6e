"""Rule: every host puts its arrays on `jax.devices()[0]`, which only the first host has."""

from collections.abc import Iterator, Sequence

from bot.analysis.hosts import is_for_several_hosts, speaks_of_hosts
from bot.model import Kind
from bot.rules.evidence import StaticEvidence
from bot.rules.flow import Op, Program, Term, Trace
from bot.rules.flow.terms import choices
from bot.rules.ranks.identity import tells_the_rank

# Where each of JAX's functions takes its device.
_PLACING = {"device_put": 1, "default_device": 0, "SingleDeviceSharding": 0}
_MESSAGE = (
    "`jax.devices()` lists the devices of all hosts, so this is one of a single host's, and the others "
    "cannot use what `{}` puts there. Use `jax.local_devices({})`."
)


def first_hosts_device(program: Program, trace: Trace, counts: Sequence[int]) -> Iterator[StaticEvidence]:
    for call in trace.find(_places_arrays, Op.CALL):
        if any(tells_the_rank(each) or each.is_call("process_count") for each in call.site.tested):
            continue
        given = call.argument(_PLACING[call.name], "device")
        for device in filter(_is_fixed_device, choices(given) if given else ()):
            backend = device.args[0].argument(0, "backend")
            is_cpu, codebase = bool(backend and backend.text == "cpu"), program.codebase
            # The first accelerator is also the usual choice of code that was given no mesh.
            is_meant = is_cpu or speaks_of_hosts(codebase.read_or_empty(device.location.path))
            if is_meant and codebase.shared(is_for_several_hosts):
                message = _MESSAGE.format(call.name, 'backend="cpu"' * is_cpu)
                title = "a device may be another host's"
                yield StaticEvidence(
                    Kind.FAILS_AT_SCALE, device.location, message, title=title, needs_hosts=True
                )


def _places_arrays(call: Term) -> bool:
    return call.name in _PLACING and call.dotted.startswith("jax.")


def _is_fixed_device(term: Term) -> bool:
    return term.op is Op.INDEX and term.args[0].dotted == "jax.devices" and term.args[1].integer is not None
