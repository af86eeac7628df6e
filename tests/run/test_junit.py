import pytest

from bot.run import junit
from bot.run.junit import BadXml, read_cases

XML = """<?xml version="1.0"?>
<testsuites><testsuite><testsuite name="nested">
  <testcase classname="tests.test_a" name="test_é"/>
  <testcase classname="tests.test_a" name="test_b"><error message="no&#10;device">trace</error></testcase>
  <testcase classname="ctest" name="ctest" status="fail"><failure message=""/>
    <system-out>rank 2 aborted</system-out></testcase>
  <testcase classname="off" name="off" status="disabled"/>
  <testcase classname="Gtest" name="DISABLED_x" status="notrun" result="suppressed"/>
  <testcase name="retried"><failure/></testcase>
  <testcase name="retried"/>
</testsuite></testsuite></testsuites>
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "test.xml").write_bytes(content)
        return read_cases([tmp_path / "test.xml"])

    return read


@pytest.mark.parametrize(
    "content", [XML.encode(), XML.encode("utf-16"), f"\n{XML}".replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_each_tools_dialect_is_read_however_it_was_saved(read, content):
    assert {name: (case.status, case.why) for name, case in read(content).items()} == {
        "tests.test_a.test_é": ("passed", ""),
        "tests.test_a.test_b": ("failed", "no device"),
        "ctest": ("failed", "rank 2 aborted"),
        "off": ("skipped", ""),
        "Gtest.DISABLED_x": ("skipped", ""),
        "retried": ("failed", "it failed"),
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no element found"),
        (b"<testsuite><testcase name='a'/>", "no element found"),
        (b"<?xml version='1.0' encoding='nope'?><a/>", "unknown encoding"),
        (b"<!DOCTYPE a [<!ENTITY b 'bb'>]><a>&b;</a>", "DOCTYPE"),
        (b" " * 1001, "larger than"),
        (b"<a><testcase name='a'/><testcase name='b'/></a>", "more than 1 cases"),
    ],
    ids=range(6),
)
def test_bad_xml_is_refused_with_its_cause(read, monkeypatch, content, cause):
    monkeypatch.setattr(junit, "MAX_BYTES", 1000)
    monkeypatch.setattr(junit, "MAX_CASES", 1)
    with pytest.raises(BadXml, match=cause):
        read(content)
