import pytest

DEFAULTS = {
    "is None": "def build(batch=None):\n if batch is None:\n  batch = jax.device_count()\n load(batch)",
    "not": "def build(batch=0):\n if not batch:\n  batch = 2 * jax.device_count()\n return load(batch)",
    "or": "def build(batch=None):\n return load(batch or len(jax.devices()))",
    "conditional": "def build(batch=None):\n return load(batch if batch is not None else jax.device_count())",
    "signature": "def build(batch=4 * torch.cuda.device_count()):\n return load(batch)",
    "constant": "N = jax.local_device_count()\ndef build(*, batch=N * 2):\n return load(batch)",
    "get": "def build(**options):\n return load(options.get('batch', jax.device_count()))",
    "update": "def build(**given):\n options = {'batch': jax.device_count()}\n options.update(given)",
    "spread": "def build(**given):\n return load(**{'batch': dist.get_world_size(), **given})",
    "entry": "def build(batch=None):\n o = dict(batch=jax.device_count())\n if batch:\n  o['batch'] = batch",
    "dataclass": "@dataclasses.dataclass\nclass build:\n batch: int = jax.device_count()",
    "factory": "class build:\n batch: int = dataclasses.field(default_factory=jax.device_count)",
    "constructor": "class build:\n def __init__(self, batch=None):\n  self.b = batch or jax.device_count()",
    "forwarded": "def f(batch=None):\n return batch or jax.device_count()\ndef build(**kw):\n f(**kw)",
}
TEST = """
from builders import build

def test_it():
    build(
        batch={},  # here
    )
"""


@pytest.mark.parametrize("name", DEFAULTS)
def test_points_at_the_literal_however_the_default_is_written(sources, name):
    code = sources(TEST.format(2), builders=DEFAULTS[name])
    (found,) = code.evidence()
    assert code.suspected() == code.marked()
    assert found.size == 2
    assert found.message.startswith("`batch=2` overrides")
    assert "4 and 8 devices" in found.message


@pytest.mark.parametrize("size", ["8", "3 * jax.device_count()", "None", "True", "other"])
@pytest.mark.parametrize("name", ["is None", "signature", "update"])
def test_a_size_that_divides_or_is_not_fixed_passes(sources, name, size):
    assert sources(TEST.format(size), builders=DEFAULTS[name]).suspected() == []


def test_only_the_configured_counts_matter(sources):
    code = sources(TEST.format(2), builders=DEFAULTS["or"])
    assert code.evidence(counts=(1, 2)) == []


def test_each_override_in_a_test_class_is_reported(sources):
    code = sources("""
        class MixerTest(unittest.TestCase):
            def setUp(self):
                self.rows = 2 * jax.device_count()

            def build(self, fused=False, n=None):
                n = jax.device_count() if n is None else n
                self.x = jnp.ones((n, 5, 8))

            def test_default(self):
                self.build()

            def test_by_position(self):
                self.build(True, 1)  # here

            def test_by_attribute(self):
                self.rows = 3  # here

            @pytest.mark.parametrize("rows", [
                8,
                2,  # here
            ])
            def test_by_parameter(self, rows):
                self.build(n=rows)

        class Scaled:
            batch = jax.device_count()

        class Small(Scaled):
            batch = 2  # here

            def test_inherited(self):
                run(self)
    """)
    assert code.suspected() == code.marked()


@pytest.mark.parametrize(
    "code",
    [
        "def mesh(num_devices=None):\n return num_devices or jax.device_count()\nmesh(2)",
        "def mesh(size=None):\n return jax.devices()[: size or jax.device_count()]\nmesh(2)",
        "def pool(threads=None):\n return threads or 4 * jax.device_count()\npool(1)",
        "def build(batch=4):\n return jnp.ones(batch)\nbuild(1)",
        "def build(batch=None):\n return batch or 64 // jax.device_count()\nbuild(1)",
        "def build(n, batch=None):\n return batch or 2 * n\nbuild(1, 1)",
        "def build(batch=None):\n return (batch or jax.device_count()) * jax.device_count()\nbuild(1)",
        "def build(batch):\n n = jax.device_count()\n return n if batch % n else batch\nbuild(1)",
        "def build(batch=None):\n return batch or 4096\nbuild(489), jax.devices()",
        "def build(small):\n batch = 1 if small else jax.device_count()\nbuild(True)",
        DEFAULTS["or"] + "\ndef test_it():\n with pytest.raises(ValueError):\n  build(1)",
        DEFAULTS["or"]
        + "\n@pytest.mark.skipif(jax.device_count() > 1, reason='')\ndef test_it():\n build(1)",
    ],
)
def test_what_is_no_size_or_overrides_no_scaling_passes(sources, code):
    assert sources(code, path="test_module.py").suspected() == []
