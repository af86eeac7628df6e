import pytest

START = "import jax\ndef offload(x, device=None):\n"
ON_HOSTS = "jax.distributed.initialize()"


@pytest.mark.parametrize(
    "body",
    [
        ('return jax.device_put(x, jax.devices("cpu")[0])  # here',),
        ("return jax.device_put(x, device=device or jax.devices()[0])  # here",),
        ('cpu = jax.devices(backend="cpu")[0]  # here', "with jax.default_device(cpu):", "    return x + 1"),
        ("return jax.sharding.SingleDeviceSharding(jax.devices()[0])  # here",),
    ],
)
def test_one_hosts_device_for_the_arrays_of_all_is_suspected(code_with, body):
    code = code_with(START, ON_HOSTS, *body)
    assert code.suspected() == code.marked()


@pytest.mark.parametrize(
    "body",
    [
        (ON_HOSTS, 'return jax.device_put(x, jax.local_devices(backend="cpu")[0])'),
        (ON_HOSTS, "return jax.device_put(x, jax.devices()[jax.process_index()])"),
        (ON_HOSTS, "return jax.devices()[0].platform"),
        ("if jax.process_index() == 0:", "    return jax.device_put(x, jax.devices()[0])"),
        ("if jax.process_count() == 1:", "    return jax.device_put(x, jax.devices()[0])"),
        ('return jax.device_put(x, jax.devices("cpu")[0])  # nothing speaks of hosts',),
    ],
)
def test_a_device_that_is_the_hosts_own_is_not(code_with, body):
    assert not code_with(START, *body).suspected()
