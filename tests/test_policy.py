from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.model import Level
from bot.policy import ConfigError, Downstream, Policy, parse_policy
from bot.policy.gpu import GpuPlatform, Pool

CLEAN = "counts: [1, 4]\nfail_on: [warning]\nenv:\n  Flag: TRUE\n"
POOL = b"gpu:\n  pools:\n  - name: a\n    runs_on: x\n"


def test_the_example_states_every_key_with_its_default():
    example = (Path(__file__).parents[1] / "config/ranksweep.yml").read_text()
    assert parse_policy(example.encode()) == Policy()
    assert all(f"\n{key}:" in example for key in Policy.model_fields)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        b"---\nCounts: 4, 1\nFail-On: WARNING\nenv: {Flag: 'TRUE'}",
    ],
)
def test_a_file_as_people_save_it_means_the_same(content):
    assert parse_policy(content) == Policy(counts=(1, 4), fail_on=(Level.WARNING,), env={"Flag": "TRUE"})


@pytest.mark.parametrize("content", [b"", b"\n# nothing yet\n", b"---\n"])
def test_an_empty_file_means_the_defaults(content):
    assert parse_policy(content) == Policy()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\nbuget: 5", ":2: unknown key `buget`; did you mean `budget`?"),
        (b"zzz:", ":1: unknown key `zzz`; the keys are counts,"),
        (b"counts:\n  - 1\n  - two", ":3: `counts`: expected a whole number (found 'two')"),
        (b"counts: [1, 100]", ":1: `counts`: expected less than or equal to 64"),
        (b"counts: []", ":1: `counts`: expected at least one"),
        (b"budget: 10m", ":1: `budget`: expected a number of seconds"),
        (b"fail_on: [fatal]", ":1: `fail_on`: expected 'error', 'warning' or 'note'"),
        (b"env:\n  A: x\n  B=1: y", ":3: `env`: holds a character that is not allowed"),
        (b"env: [A]", ":1: `env`: expected `NAME: value` lines"),
        (b"pytest_args: -k 'open", ":1: `pytest_args`"),
        (b"budget: 1\nBudget: 2", ":2: `Budget` is set twice"),
        (b"- counts", ":1: expected `key: value` lines"),
        (b"counts: [1\nbudget: 2", ":2: not valid YAML"),
        (b"paths: &a [x]\nexclude: *a", ":2: aliases are not supported"),
        (b"paths: " + b"[" * 5000, ":1: nested more than 8 levels deep"),
        (b"#" * 70000, ": larger than 64 KiB"),
        (b"env: {A: \xff}", ": not valid YAML"),
        (b"gpu: yes", ":1: `gpu`: expected `key: value` lines"),
        (b"gpu:\n  lable: x", ":2: unknown key `gpu.lable`; did you mean `label`?"),
        (b"gpu:\n  workflow: ../x.yml", ":2: `gpu.workflow`: expected the name of a .yml file"),
        (b"gpu:\n  pools:\n  - name: a\n    gpus: 2", ":3: `gpu.pools`: expected `runs_on`, or a `group`"),
        (POOL + b"    gpus: 2\n    container: {options: x}", ":6: `gpu.pools.container.image` is required"),
        (
            b"runner:\n  container: {image: a, option: b}",
            ":2: unknown key `runner.container.option`; did you",
        ),
        (POOL + b"    gpus: many", ":5: `gpu.pools.gpus`: expected a whole number (found 'many')"),
        (POOL + b"    gpus: 2\n    platform: tpu", ":6: `gpu.pools.platform`: expected 'cuda' or 'rocm'"),
        (POOL + b"    gpus: 2\n    GPUs: 4", ":6: `GPUs` is set twice"),
        (POOL + b"    gpus: 2\n  - {name: A, runs_on: y, gpus: 4}", ":2: `gpu.pools`: two entries are named"),
        (
            b"downstream:\n- {name: a, command: x, junit: /x}",
            ":2: `downstream.junit`: expected a path inside",
        ),
        (b"downstream:\n- {name: 'a::b', command: x, junit: x}", ":2: `downstream.name`: holds a character"),
        (b"gpu:\n\tlabel: x", ":2: not valid YAML: use spaces in place of tabs"),
        (b"exclude:\n  - **/a.py", ":2: not valid YAML: quote a pattern that starts with `*`"),
        (b"budget: 1\n---\n", ":2: not valid YAML: expected a single document in the stream but found"),
        (b"# caf\xe9\n", ": not valid YAML: save it as UTF-8"),
        (b"label: gpus", ":1: unknown key `label`; did you mean `label` under `gpu`?"),
        (b"gpu:\n  fail_on: note", ":2: unknown key `gpu.fail_on`; did you mean `fail_on` at the top level?"),
        (b"scripts:\n  - python a.py", ":2: `scripts`: expected `key: value` lines; the keys are run, "),
        (b"scripts:\n  run: python a.py", ":1: `scripts`: expected a list, with `- ` before each entry"),
        (b"executor: cloud", ":1: `executor`: expected 'local' or 'actions'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_config_names_the_line_and_the_cause(content, message):
    with pytest.raises(ConfigError) as raised:
        parse_policy(content)
    assert f".github/ranksweep.yml{message}" in str(raised.value)


@pytest.mark.parametrize(
    ("counts", "probes"), [((1, 2, 4, 8), (3,)), ((1, 2), ()), ((1, 3, 4), ()), ((4, 8), ())]
)
def test_a_probe_count_is_used_only_between_the_counts(counts, probes):
    assert Policy(counts=counts).probes == probes


@given(st.lists(st.sampled_from([*Policy.model_fields, *"[]{}\n1!?'\\~", ": ", "- ", "  ", ", "])))
def test_any_text_is_a_policy_or_a_config_error(words):
    with suppress(ConfigError):
        assert parse_policy("".join(words).encode()).counts


@pytest.mark.parametrize("null", ["null", "Null", "NULL", "~"])
def test_a_key_that_is_null_keeps_its_default(null):
    keys = "".join(f"{key}: {null}\n" for key in Policy.model_fields.keys() - {"runner", "env"})
    content = f"{keys}runner: {{container: {null}}}\nenv: {{Flag: {null}}}"
    assert parse_policy(content.encode()) == Policy(env={"Flag": null})


def test_a_list_may_be_typed_without_its_brackets():
    typed = "branches: {0}main, dev{1}\nfail_on: {0}error, note{1}\nexclude: {0}a/, b c/{1}"
    assert parse_policy(typed.format("", "").encode()) == parse_policy(typed.format("[", "]").encode())


def test_nested_keys_are_read_as_people_type_them():
    gpu = parse_policy(
        b"GPU:\n  Workflow: .github/workflows/gpu.yaml\n  label:\n"
        b"  Pools:\n  - {Name: mi300, Runs-On: amd, GPUs: 8, platform: ROCm}"
    ).gpu
    assert (gpu.workflow, gpu.label) == ("gpu.yaml", "run-multi-gpu")
    assert gpu.pools == (Pool(name="mi300", runs_on=("amd",), gpus=8, platform=GpuPlatform.ROCM),)


def test_the_example_s_commented_entries_are_valid_and_survive_being_sent_as_text():
    example = (Path(__file__).parents[1] / "config/ranksweep.yml").read_text().replace("\n#  ", "\n  ")
    policy = parse_policy(example.encode())
    assert policy.gpu.pools and policy.downstream and policy.setup and policy.env
    assert parse_policy(policy.as_text().encode()) == policy


@pytest.mark.parametrize(("paths", "triggered"), [((), True), (("xla/",), True), (("docs/",), False)])
def test_a_downstream_suite_is_triggered_by_its_paths(paths, triggered):
    suite = Downstream(name="a", command="x", junit="x.xml", paths=paths)
    assert suite.is_triggered_by(["README.md", "xla/reduce.cc"]) is triggered


def test_downstream_suite_needs_no_junit_glob():
    assert parse_policy(b"downstream:\n- {name: a, command: x}").downstream[0].junit is None


def test_logins_are_read_as_people_type_them():
    policy = parse_policy(b"trusted: [OctoCat, '@ann', app/Renovate, 'copybara-service[bot]']")

    assert policy.trusted == ("octocat", "ann", "renovate[bot]", "copybara-service[bot]")
    assert parse_policy(policy.as_text().encode()) == policy
    with pytest.raises(ConfigError, match="`trusted`"):
        parse_policy(b"trusted: [acme/a-team]")
