import os

from bot.probe.start.preload import Preloaded


def test_a_variable_that_a_module_reads_as_bytes_is_one_of_its_settings(tmp_path, monkeypatch):
    (tmp_path / "reads_bytes.py").write_text("import os\nos.environb.get(b'READ_AS_BYTES')")
    monkeypatch.syspath_prepend(tmp_path)
    preloaded = Preloaded()
    preloaded.load(["reads_bytes"])
    assert preloaded.suits(os.environ)
    assert not preloaded.suits({**os.environ, "READ_AS_BYTES": "1"})
