import pytest

MESH = 'Mesh(jax.devices(), ("data",))'
ROWS = f'NamedSharding({MESH}, P("data"))'
POOL = f"""
def row_means(x):
    mesh = {MESH}
    return jax.shard_map(lambda rows: rows.mean(1), mesh=mesh, in_specs=P("data"), out_specs=P("data"))(x)
"""

PLACED = [
    f"jax.device_put(np.zeros((SIZE, 5)), {ROWS})",
    f"jax.device_put(jnp.arange(SIZE * 5).reshape(SIZE, 5) / 2, device={ROWS})",
    f"jax.device_put(jax.random.normal(key, (SIZE, 3)).astype(float), {ROWS})",
    f"jax.device_put(np.random.default_rng(0).uniform(size=(SIZE, 3)), {ROWS})",
    f"jax.device_put({{'x': np.random.randn(SIZE, 3)}}, {ROWS})",
    f"jax.tree.map(lambda leaf: jax.device_put(leaf, {ROWS}), [np.eye(SIZE)])",
    f"jax.device_put(np.ones((SIZE, 3)) @ weights, {ROWS})",
    f"jnp.ones(SIZE, device={ROWS})",
    f"jax.jit(step, in_shardings=(None, {ROWS}))(np.ones(3), np.ones(SIZE))",
    f"jax.make_array_from_callback((SIZE, 2), {ROWS}, load)",
    f"jax.make_array_from_process_local_data({ROWS}, np.ones(SIZE))",
    f'jax.device_put(np.ones((5, SIZE)), NamedSharding({MESH}, P(None, "data")))',
    'jax.device_put(np.ones(SIZE), NamedSharding(jax.make_mesh((jax.device_count(),), ("x",)), P("x")))',
    'with jax.set_mesh(jax.make_mesh((len(jax.devices()),), ("x",))): jax.device_put(np.ones(SIZE), P("x"))',
    'm = Mesh(np.array(jax.devices()).reshape(-1, 1), ("a", "b")); '
    'jax.device_put(np.ones((SIZE, 3)), NamedSharding(m, P("a", "b")))',
    'm = Mesh(mesh_utils.create_device_mesh((jax.device_count() // 2, 2)), ("a", "b")); '
    'jax.device_put(np.ones(SIZE), NamedSharding(m, P(("a", "b"))))',
]
NOT_SPLIT = [
    f"jax.device_put(np.ones((6, 5)), NamedSharding({MESH}, P()))",
    f'jax.device_put(np.ones((6, 8)), NamedSharding({MESH}, P(None, "data")))',
    f"jax.device_put(np.ones(6 * jax.device_count()), {ROWS})",
    f"jax.device_put(np.pad(np.ones(6), (0, 2)), {ROWS})",
    f"jax.device_put(np.ones((6, 4)).reshape(-1), {ROWS})",
    f"jax.lax.with_sharding_constraint(np.ones(6), {ROWS})",
    'jax.device_put(np.ones(6), NamedSharding(Mesh(jax.devices()[:2], ("x",)), P("x")))',
    'jax.device_put(np.ones(6), NamedSharding(jax.make_mesh((2,), ("x",)), P("x")))',
    'm = Mesh(np.array(jax.devices()).reshape(-1, 2), ("a", "b")); '
    'jax.device_put(np.ones(6), NamedSharding(m, P("b")))',
    "jax.device_put(np.ones(6), jax.devices()[0])",
]


@pytest.mark.parametrize("statement", PLACED)
def test_points_at_a_size_that_some_count_does_not_divide(sources, statement):
    template = "SIZE = {}  # here\ndef test_it():\n    {}"
    code = sources(template.format(6, statement))
    assert code.suspected() == code.marked()
    assert code.evidence()[0].size == 6
    assert sources(template.format(8, statement)).suspected() == []


@pytest.mark.parametrize("statement", NOT_SPLIT)
def test_a_size_that_no_growing_axis_splits_passes(sources, statement):
    assert sources(f"def test_it():\n    {statement}").suspected() == []


def test_works_out_a_dimension_that_a_reshape_leaves_open(sources):
    code = sources(f"jax.device_put(np.arange(24.0).reshape(-1, 4), {ROWS})")
    assert [found.size for found in code.evidence()] == [6]


def test_follows_the_array_into_another_file(sources):
    code = sources(
        """
        from pool import row_means

        def test_pools_each_row():
            rows = 6  # here
            row_means(jnp.ones((rows, 5)))
        """,
        pool=POOL,
    )
    assert code.suspected() == code.marked()
    assert code.evidence()[0].message == (
        'A fixed size of 6 is split over mesh axis "data", which grows with the device count, and does not '
        "divide on 4 and 8 devices. Make it a multiple of `jax.device_count()`."
    )


def test_follows_fixtures_parameters_objects_and_decorators(sources):
    code = sources(
        f"""
        class Layer:
            def __init__(self, mesh):
                self.layout = NamedSharding(mesh, P("data"))

            def __call__(self, x):
                return jax.device_put(x, self.layout)

        @pytest.mark.parametrize("rows, width", [
            (8, 3),
            (12, 3),  # here
        ])
        def test_layer(mesh, rows, width):
            Layer(mesh)(np.ones((rows, width)))

        class LayerTest(unittest.TestCase):
            def setUp(self):
                self.mesh = {MESH}
                self.x = np.array([1.0, 2.0])  # here

            def test_decorated(self):
                @jax.jit
                @functools.partial(jax.shard_map, mesh=self.mesh, in_specs=P("data"), out_specs=P())
                def total(x):
                    return x.sum()

                total(self.x)
        """,
        conftest=f"@pytest.fixture\ndef mesh():\n    yield {MESH}",
    )
    assert code.suspected() == code.marked()


@pytest.mark.parametrize(
    ("before", "body", "findings"),
    [
        ("@pytest.mark.skipif(jax.device_count() != 2, reason='')", "CALL", 0),
        ("@pytest.mark.skipif(jax.device_count() < 2, reason='')", "CALL", 1),
        ("@pytest.mark.skipif(os.name == 'nt', reason='')", "CALL", 1),
        ("@unittest.skipUnless(len(jax.devices()) in (1, 2, 3), '')", "CALL", 0),
        ("pytestmark = [pytest.mark.skipif(6 % jax.device_count(), reason='')]", "CALL", 0),
        ("two = pytest.mark.skipif(jax.device_count() > 2, reason='')\n@two", "CALL", 0),
        ("@pytest.mark.xfail", "CALL", 0),
        ("", "if jax.device_count() > 2: pytest.skip()\n    CALL", 0),
        ("", "if jax.device_count() > 2: raise unittest.SkipTest\n    CALL", 0),
        ("", "if jax.device_count() > 2: return\n    CALL", 0),
        ("def need(n):\n    if jax.device_count() != n: pytest.skip()", "need(2)\n    CALL", 0),
        ("", "with pytest.raises(ValueError): CALL", 0),
        ("", "try: CALL\n    except ValueError: pass", 0),
        ("", "expect_error(lambda: CALL)", 0),
    ],
)
def test_only_counts_at_which_the_test_would_fail_matter(sources, before, body, findings):
    code = f"{POOL}\n{before}\ndef test_it():\n    {body.replace('CALL', 'row_means(np.ones((6, 5)))')}"
    assert len(sources(code).suspected()) == findings


def test_a_helper_that_replicates_what_does_not_divide_passes(sources):
    code = sources(f"""
        def place(x):
            spec = P() if len(x) % jax.device_count() else P("data")
            return jax.device_put(x, NamedSharding({MESH}, spec))

        place(np.ones(6))
    """)
    assert code.suspected() == []


def test_the_evidence_gives_the_size_and_its_axis(sources):
    code = sources(f"jax.device_put(np.ones((8, 6)), NamedSharding({MESH}, P(None, 'data')))")
    assert [(found.size, found.axis) for found in code.evidence()] == [(6, 1)]
