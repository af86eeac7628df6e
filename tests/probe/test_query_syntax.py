import pytest

from bot.probe.query_syntax import Learnt, learnt_at


@pytest.mark.parametrize(
    ("source", "learnt"),
    [
        ("jax.devices()", Learnt.NOTHING),
        ("_ = jax.devices()", Learnt.NOTHING),
        ("kind = jax.local_devices()[0].platform", Learnt.NOTHING),
        ("first, *_ = jax.devices('cpu')", Learnt.NOTHING),
        ("tpu = any(d.platform == 'tpu' for d in jax.devices())", Learnt.NOTHING),
        ("kinds = {d.device_kind for d in jax.devices()}", Learnt.NOTHING),
        ("has_gpu = torch.cuda.device_count() > 0 and torch.cuda.is_available()", Learnt.NOTHING),
        ("none = torch.cuda.device_count() < 1", Learnt.NOTHING),
        ("if torch.cuda.device_count(): ...", Learnt.NOTHING),
        ("many = torch.cuda.device_count() > 1", Learnt.THE_COUNT),
        ("even = torch.cuda.device_count() % 2 == 0", Learnt.THE_COUNT),
        ("some = 0 < torch.cuda.device_count() < 4", Learnt.THE_COUNT),
        ("@pytest.mark.skipif(jax.device_count() < 2, reason='')\ndef test(): ...", Learnt.WHETHER_TO_SKIP),
        ("@mark.parametrize('n', [jax.device_count()])\ndef test(): ...", Learnt.THE_COUNT),
        ("last = jax.devices()[-1]", Learnt.THE_COUNT),
        ("first, *rest = jax.devices()", Learnt.THE_COUNT),
        ("second = any(d.id == 1 for d in jax.devices())", Learnt.THE_COUNT),
        ("n = sum(d.platform == 'cpu' for d in jax.devices())", Learnt.THE_COUNT),
        ("kinds = [d.platform for d in jax.devices()]", Learnt.THE_COUNT),
        ("x = jax.devices()[0], jax.device_count()", Learnt.THE_COUNT),
        ("n = under_another_name()", Learnt.THE_COUNT),
        ("not Python", Learnt.THE_COUNT),
    ],
)
def test_what_a_statement_learns_of_the_devices(tmp_path, source, learnt):
    (tmp_path / "code.py").write_text(source)
    assert learnt_at(str(tmp_path / "code.py"), 1) is learnt
