import pytest

UNSET = "if rank == 0:\n    writer = open(args.log)\n"
NONE = "writer = open(args.log) if rank == 0 else None\n"
TRAIN = "def train(rank, args):\n"


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (UNSET + "return writer  # here", "`writer` is set only on rank 0"),
        (
            UNSET + "for step in args:\n    if step % 10 == 0: print(writer)  # here\nwriter.close()",
            "is set only on rank 0",
        ),
        (
            UNSET.replace("rank == 0", "args.logs and args.is_main_process") + "writer  # here",
            "is set only on rank 0",
        ),
        (NONE + "writer.write('')  # here", "`writer` is None"),
        ("rows = None\nif dist.get_rank() == 0: rows = args.rows\nrows[0]  # here", "`rows` is None"),
        (NONE + "len(writer)  # here", "`writer` is None"),
        (NONE + "for line in writer: pass  # here", "`writer` is None"),
        ("rows = None if rank else args.rows\nrows[0]  # here", "`rows` is None"),
    ],
)
def test_a_use_that_other_ranks_get_to_is_suspected(code_with, body, said):
    code = code_with(TRAIN, body)
    assert code.suspected() == code.marked()
    assert said in code.evidence()[0].message


@pytest.mark.parametrize(
    "body",
    [
        UNSET + "if rank == 0: writer.close()",
        UNSET + "rank == 0 and writer.close()",
        UNSET + "rank > 0 or writer.close()",
        UNSET + "[each for each in args if rank == 0 and writer]",
        UNSET + "[writer for each in args if rank == 0]",
        UNSET + "else:\n    writer = args\nwriter.close()",
        UNSET + "if rank != 0: return\nwriter.close()",
        UNSET + "if rank != 0: os._exit(0)\nwriter.close()",
        UNSET + "assert rank == 0\nwriter.close()",
        UNSET + "if args.on_main(): writer.close()",
        UNSET + "logs = rank == 0 and args.log\nif logs: writer.close()",
        UNSET + "try: writer.close()\nexcept NameError: pass",
        "global writer\n" + UNSET + "writer.close()",
        UNSET.replace("rank == 0", "args.logs") + "if rank == 0: writer.close()",
        "for turn in range(args.size):\n    if rank == turn: model = args.load()\nreturn model",
        "rows = [row for row in args]\nif rank == 0:\n    for row in rows: print(row)\n[row for row in rows]",
        NONE + "print(writer)",
        NONE + "if writer is not None: writer.close()",
        NONE + "writer and writer.close()",
        NONE + "box = [writer]\ndist.broadcast_object_list(box)\nbox[0].name",
        NONE + "for each in args.rows if rank == 0 else []: writer.write(each)",
    ],
)
def test_one_that_only_rank_0_may_get_to_is_not(code_with, body):
    assert code_with(TRAIN, body).suspected() == []


def test_only_a_method_that_asks_for_the_rank_is_known_to_run_on_all(sources):
    code = sources("""
        class Trainer:
            def __init__(self, rank):
                self.rank, self.writer = rank, open("log") if rank == 0 else None
            def log(self):
                self.writer.write("")
            def step(self):
                if self.rank == 0:
                    self.log()
                if getattr(self, "writer", None):
                    self.writer.close()
                self.writer.flush()  # here
    """)
    assert code.suspected() == code.marked()


@pytest.mark.parametrize("case", ["_ if rank == 0", "[writer]", "{'log': 1, **writer}", "[*writer]"])
def test_a_case_may_guard_the_value_or_bind_it_anew(code_with, case):
    assert code_with(TRAIN, UNSET, f"match args:\n case {case}: writer.flush()").suspected() == []
