import sys
from types import SimpleNamespace

import pytest

from bot.model import Kind

N = "jax.device_count()"
BUILD = f"import jax\ndef build(width, batch=None):\n    batch = batch or {N}\n"


def body(*lines):
    return "def test_it():\n" + "".join(f"    {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("call", "left"),
    [
        ("build(3, batch=6)", "build(3)"),
        ("build(batch=6, width=3)", "build(width=3)"),
        ("build(3, 6)", "build(3)"),
        ("build(\n        3,\n        batch=6,  # small\n    )", "build(\n        3,\n    )"),
        ("build(3,\n          batch=6)", "build(3)"),
    ],
)
def test_an_override_is_dropped_with_its_comma(propose, call, left):
    assert propose(BUILD + body(call))[0] == {"test_it.py": (BUILD + body(left)).encode()}


@pytest.mark.parametrize(
    "definition",
    [
        f"def build(batch={N}): pass",
        f"SIZE = 2 * {N}\ndef build(batch=SIZE): pass",
        f"def build(batch=None):\n    if batch is None:\n        batch = {N}",
        f"def build(**given):\n    return given.get('batch', {N})",
        f"def build(batch=None):\n    batch = {N} if batch is None else batch",
        f"def build(**given):\n    return dict(batch={N}) | given",
        f"def inner(batch={N}): pass\ndef build(**given):\n    inner(**given)",
        f"class build:\n    batch: int = field(default_factory=lambda: {N})",
    ],
)
def test_a_default_that_scales_is_known_in_each_form(changes, definition):
    assert changes(f"{definition}\n{body('build(batch=6)')}")[0] == "build()"


def test_a_fixed_default_is_no_reason_to_drop(changes):
    assert "build()" not in changes("def build(batch=4): pass\n" + body("build(batch=6)"))


@pytest.mark.parametrize(
    "line",
    [
        "x = ones((SIZE, 3))",
        "rows, depth = SIZE, 3",
        "run(batch=SIZE, seed=6, axis=6)",
        "options = {'depth': 3, 'batch': SIZE}",
        "options['batch'] = SIZE",
        "x = ones((SIZE,) + rest)",
        "x = corpus[:SIZE]",
        "x = [item] * SIZE",
        "for rows in (8, SIZE): pass",
    ],
)
def test_a_size_is_scaled_wherever_it_stands(changes, line):
    first = changes("import jax\n" + body(line.replace("SIZE", "6")))[0]
    assert first == line.replace("SIZE", f"6 * {N}")


@pytest.mark.parametrize("names", ["'width, batch'", "('width', 'batch')"])
def test_a_parametrized_size_is_known_by_its_column(changes, names):
    mark = f"@pytest.mark.parametrize({names}, [(3, SIZE)])"
    test = f"import jax\n{mark.replace('SIZE', '6')}\ndef test_it(width, batch): pass\n"
    assert changes(test)[0] == mark.replace("SIZE", f"6 * {N}")


def test_the_axis_that_failed_goes_first(changes):
    found = changes("import jax\n" + body("ones((6, 6))"), axis=1)
    assert found[0] == f"ones((6, 6 * {N}))"


@pytest.mark.parametrize(
    ("size", "written", "scaled", "fixed"),
    [
        (6, "arange(6.0)", f"arange(6.0 * {N})", "arange(24.0)"),
        (6, "arange(1, 7)", f"arange(1, 1 + 6 * {N})", "arange(1, 25)"),
        (4, "ones(2**2)", f"ones(2**2 * {N})", "ones(8)"),
        (1, "ones(1)", f"ones({N})", "ones(8)"),
    ],
)
def test_a_size_keeps_its_type_and_its_start(changes, size, written, scaled, fixed):
    found = changes("import jax\n" + body(written), size=size)
    assert found[0] == scaled
    assert fixed in found


def test_a_total_follows_the_axis_that_it_is_reshaped_to(changes):
    found = changes("import jax\n" + body("x = arange(12).reshape(6, 2)"))
    assert found[0] == f"x = arange(12 * {N}).reshape(6 * {N}, 2)"


def test_data_that_is_written_out_is_repeated(changes):
    found = changes("import jax\n" + body("x = array([[1.0, 2.0], [3.0, 4.0]])"), size=2)
    assert found[0] == f"x = array([[1.0, 2.0], [3.0, 4.0]] * {N})"


def test_an_expected_shape_only_follows_its_input(changes):
    found = changes("import jax\n" + body("x = ones((6, 8))", "expected = (6, 8)"))
    assert f"x = ones((6 * {N}, 8)); expected = (6 * {N}, 8)" in found
    assert not any(each.startswith("expected") for each in found)


@pytest.mark.parametrize(
    "test",
    [
        body("assert x.shape == (6, 3)"),
        body("self.assertEqual(x.shape, (6, 3))"),
        body("np.testing.assert_allclose(x, np.ones(6))"),
        body("chex.assert_shape(x, (6, 3))"),
        body("same = np.allclose(x, np.ones(6))"),
        body("compare(x, y, places=6, rtol=6)"),
        body("if len(ones(6)) > limit:", "    pytest.skip()"),
        body("mesh = make_mesh((6, 1), names)", "run(tensor_parallel=6, num_devices=6)", "tp = 6"),
        body("some = jax.devices()[:6]"),
        "@pytest.mark.skipif(too_small(6), reason='')\n" + body("pass"),
    ],
)
def test_judgements_skips_and_meshes_are_left_alone(changes, test):
    assert changes(test, line=2) == []


def test_the_input_of_the_call_that_fails_may_be_in_an_assertion(changes):
    test = "import jax\ndef run(x): pass\n" + body("assert run(ones(6)).shape != (6,)")
    assert changes(test, line=4)[0] == f"assert run(ones(6 * {N})).shape != (6,)"
    assert changes(test, line=2) == []


@pytest.mark.parametrize(
    ("decorator", "scaled"),
    [
        (
            "parametrize('rows, depth', [(6, 6), (8, 2)])",
            f"parametrize('rows, depth', [(6 * {N}, 6), (8, 2)])",
        ),
        ("parametrize('shape', [(6, 3), (2, 3)])", f"parametrize('shape', [(6 * {N}, 3), (2 * {N}, 3)])"),
        ("named_parameters(('a', 6), ('b', 4))", f"named_parameters(('a', 6 * {N}), ('b', 4 * {N}))"),
        ("fixture(params=[6, 16])", f"fixture(params=[6 * {N}, 16])"),
    ],
)
def test_the_cases_of_one_parameter_change_together(changes, decorator, scaled):
    assert changes(f"import jax\n@{decorator}\ndef test_it(rows, depth): pass\n")[0] == f"@{scaled}"


@pytest.mark.parametrize(
    ("before", "after", "files", "line"),
    [
        ("PIN\n", "", {}, f"ROWS = 6 * {N}"),
        ("", "", {"conftest.py": "PIN"}, f"ROWS = 6 * {N}"),
        ("", "PIN\n", {}, "ROWS = 24"),
        ("def setUpModule():\n    PIN\n", "", {}, "ROWS = 24"),
        ("", "", {"conftest.py": "def devices():\n    PIN"}, "ROWS = 24"),
        ("", "", {"test_other.py": "PIN"}, "ROWS = 24"),
    ],
)
def test_the_count_is_not_asked_for_before_a_pin(changes, before, after, files, line):
    pin = "jax.config.update('jax_num_cpu_devices', 2)"
    test = f"import jax\n{before}ROWS = 6\n{after}{body('ones(ROWS)')}".replace("PIN", pin)
    assert changes(test, {path: text.replace("PIN", pin) for path, text in files.items()})[0] == line


def test_a_library_does_not_start_jax_as_it_is_imported(changes):
    files = {
        "pkg/__init__.py": "from .sizes import Config",
        "pkg/sizes.py": "class Config:\n    batch: int = 6\n",
    }
    assert changes("import pkg\n" + body("pkg.Config()"), files) == ["batch: int = 24"]


@pytest.mark.parametrize(
    ("head", "edited"),
    [
        ("import os\nimport jax.numpy as jnp\n", "import os\nimport jax\nimport jax.numpy as jnp\n"),
        ("import jax.numpy\n", "import jax.numpy\n"),
        ('"""Words."""\nimport os\n', '"""Words."""\nimport os\nimport jax\n'),
        ('"""Words."""\n', '"""Words."""\nimport jax\n'),
    ],
)
def test_jax_is_imported_where_it_is_missing(propose, head, edited):
    assert propose(head + body("ones(6)"))[0]["test_it.py"].decode() == edited + body(f"ones(6 * {N})")


def test_jax_is_not_imported_before_its_variables_are_set(propose):
    head = "import os\nos.environ['JAX_PLATFORMS'] = 'cpu'\n"
    assert propose(head + body("ones(6)"))[0]["test_it.py"].decode() == head + body(
        "import jax", f"ones(6 * {N})"
    )


@pytest.mark.parametrize(
    ("start", "count"),
    [
        ("def work(rank, world_size):", "world_size"),
        ("def work():\n    dist.init_process_group()", "dist.get_world_size()"),
        ("def work():", "max(1, torch.cuda.device_count())"),
    ],
)
def test_pytorch_takes_the_count_that_is_at_hand(changes, start, count):
    assert changes(f"import torch\n{start}\n    ones(6)\n", framework="torch")[0] == f"ones(6 * {count})"


def test_sizes_in_text_and_in_config_files(changes):
    test = "import jax\n" + body("run('tiny.yml', 'batch_size=6')", "run(['--rows', '6'])")
    found = changes(test, {"configs/tiny.yml": "# batch: 6\nbatch: 6\nlr: 6.5\n"})
    assert found[:3] == [
        f"run('tiny.yml', f'batch_size={{6 * {N}}}')",
        f"run(['--rows', f'{{6 * {N}}}'])",
        "batch: 24",
    ]


@pytest.mark.parametrize(
    ("shape", "devices", "grown"),
    [("(1, 1)", 1, f"({N}, 1)"), ("(1, 2)", 2, f"(1, {N})"), ("(2, 2)", 4, f"({N} // 2, 2)")],
)
def test_a_mesh_grows_along_the_axis_that_is_split(changes, shape, devices, grown):
    test = "import jax\n" + body(f"create_device_mesh({shape})")
    found = changes(test, size=None, passing=(devices,), failing=(8,), about_mesh=True)
    assert found == [f"create_device_mesh({grown})"]


@pytest.mark.parametrize(("name", "edits"), [("tensor_parallel", 0), ("num_devices", 1)])
def test_a_group_is_not_grown_to_all_devices_for_an_error_that_is_not_about_its_size(changes, name, edits):
    test, seen = "import jax\n" + body(f"run({name}=2)"), {"kind": Kind.FAILS_AT_SCALE, "error": "ValueError"}
    assert len(changes(test, size=None, passing=(2,), **seen)) == edits


@pytest.mark.parametrize(("kind", "error"), [(Kind.HANG, "Hang"), (Kind.FAILS_AT_SCALE, "AssertionError")])
def test_rounder_data_must_not_hide_a_hang_or_a_wrong_value(changes, kind, error):
    assert changes(body("ones(6)"), kind=kind, error=error, size=None, message="6 != 7") == []


def test_syntax_that_we_cannot_read_gets_no_edit(changes):
    assert (
        changes("from sizes import ROWS\n" + body("ones(ROWS)"), {"sizes.py": "ROWS = 6\nfuture ? syntax"})
        == []
    )


@pytest.mark.parametrize(
    "test",
    [
        "if TYPE_CHECKING:\n    import jax\n" + body("ones(6)"),
        "if __name__ == '__main__':\n    import jax\n" + body("ones(6)"),
        body("if False:", "    import jax", "ones(6)"),
        body("if False:", "    import os", "ones(6)"),
        body("if False:", "    import jax.numpy as jnp", "ones(6)"),
        body("if True:", "    import jax", "    ones(6)"),
    ],
)
def test_an_import_that_may_not_run_is_not_relied_on(propose, monkeypatch, test):
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(device_count=lambda: 4))
    sizes = []
    names = {"__name__": "test_it", "TYPE_CHECKING": False, "ones": sizes.append}
    exec(propose(test)[0]["test_it.py"], names)
    names["test_it"]()
    assert sizes == [24]


def test_a_line_is_never_added_inside_a_string(propose):
    head = 'import os\nos.environ["JAX_PLATFORMS"] = "cpu"\n'
    text = ['notes = """', '# Sizes"""']
    edited = propose(head + body(*text, "ones(6)"))[0]["test_it.py"].decode()
    assert edited == head + body(*text, "import jax", f"ones(6 * {N})")


def test_an_override_in_brackets_leaves_no_empty_tuple(changes):
    assert "build(3, ())" not in changes(BUILD + body("build(3, (6))"))
