"""What becomes of a suspected hang or unbound device once tests have run."""

import pytest

from bot.diagnose.evidence import Sign, Symptom
from bot.diagnose.placing import weigh
from bot.model import Kind, Location, Status
from bot.run.results import Grid, Result, Run

CODE = """
def total(x):
    dist.all_reduce(x)
def report(x, rank):
    if rank == 0:
        total(x)
def save(rank, due):
    if rank == 0 and due:
        dist.barrier()
def run(rank):
    dist.init_process_group("nccl")
    device = torch.device("cuda", rank)
    dist.all_gather_object([], device)
"""
TOTAL, REPORT, SAVE, RUN = 6, 8, 11, 14
TEST = "test_module.py::test"


def at(line):
    return Location(path="module.py", line=line)


@pytest.fixture
def left(sources):
    """The first lines of the functions that are still suspected."""

    def weighed(ran, symptom=None, counts=(1, 2), status=Status.PASSED, ranks=(2,)):
        code, result = sources(CODE), Result(status=status, ranks=ranks, ran=tuple(map(at, ran)))
        defined = {TEST: Location(path="test_module.py", line=1)}
        grid = Grid({count: Run(tests={TEST: result}, defined=defined) for count in counts})
        symptoms = [
            Symptom(Sign.FAILURE, kind, TEST, at(line), "", "", (2,), (1,), 1, trail=(at(line),))
            for kind, line in filter(None, [symptom])
        ]
        placed, suspicions = weigh(symptoms, code.evidence(), grid, code)
        assert placed == symptoms
        return [suspicion.span.start for suspicion in suspicions]

    return weighed


def test_a_clean_run_on_ranks_clears_what_it_must_have_reached(left):
    assert left([TOTAL, REPORT, SAVE, RUN]) == [SAVE]
    assert left([REPORT]) == [REPORT, SAVE, RUN]


@pytest.mark.parametrize(
    "run", [{"ranks": ()}, {"ranks": (1,)}, {"status": Status.NEEDS_GPU}, {"status": Status.FAILED}]
)
def test_any_other_run_clears_nothing(left, run):
    assert left([TOTAL, REPORT, SAVE, RUN], **run) == [REPORT, SAVE, RUN]


@pytest.mark.parametrize(
    ("symptom", "ran", "others"),
    [
        ((Kind.HANG, TOTAL + 1), [TOTAL, REPORT, SAVE], [SAVE, RUN]),
        ((Kind.HANG, 1), [SAVE, RUN], [REPORT, RUN]),
        ((Kind.FAILS_AT_SCALE, SAVE + 2), [SAVE], [REPORT, RUN]),
        ((Kind.FAILS_AT_SCALE, SAVE + 1), [SAVE], [REPORT, SAVE, RUN]),
        ((Kind.DEVICE_BINDING, RUN + 3), [SAVE, RUN], [REPORT, SAVE]),
    ],
)
def test_a_reproduced_fault_takes_the_place_of_its_suspicion_alone(left, symptom, ran, others):
    assert left(ran, symptom, status=Status.FAILED) == others
