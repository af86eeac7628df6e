import pytest

from bot.actions import workflow_text
from bot.analysis.codebase import Codebase
from bot.onboarding.init.pools import candidates, labels_in
from bot.onboarding.init.project import DependencyLocation, find_dependencies
from bot.policy import CONFIG_PATH, GPU_PACKAGES, Policy, parse_policy

WORKFLOW = ".github/workflows/ranksweep.yml"
PROJECT = {
    "pyproject.toml": '[project]\nname = "m"\n[project.optional-dependencies]\ntest = []\ndocs = []\n',
    "m/ops.py": "import torch, triton\nimport scan_cuda\nimport own_cuda\n# import jax\n",
    "m/own_cuda.py": "",
    "tests/unit/test_ops.py": "",
    "tests/test_more.py": "",
    "m/layers/attention_test.py": "",
    ".github/workflows/ci.yml": """
        on: push
        jobs:
          lint: {runs-on: ubuntu-latest}
          big: {runs-on: [self-hosted, a100-x8]}
          amd:
            runs-on: ${{ matrix.host.label }}
            strategy:
              matrix:
                host: [{label: linux-mi300-4gpu}, {label: macos-15}]
                include: [{host: {label: linux.g5.12xlarge.nvidia.gpu}}]
          shared: {uses: ./.github/workflows/job.yml, with: {runner: 2xL4, image: cuda-12}}
    """,
    ".github/workflows/broken.yml": "jobs: [",
}


@pytest.fixture
def init(ranksweep, repo, monkeypatch):
    monkeypatch.chdir(repo.root)
    return lambda *args: ranksweep("init", *args)


def test_config_fits_the_repository(init, repo, snapshot):
    repo.commit(PROJECT)

    assert init() == (0, snapshot(name="terminal"))

    config = (repo.root / CONFIG_PATH).read_text()
    assert config == snapshot(name="config")
    policy = parse_policy(config.encode())
    assert [(pool.runs_on, pool.gpus, pool.platform) for pool in policy.gpu.pools] == [
        (("2xL4",), 2, "cuda"),
        (("linux-mi300-4gpu",), 4, "rocm"),
        (("self-hosted", "a100-x8"), 8, "cuda"),
    ]
    assert policy.gpu_packages == ("scan_cuda", *GPU_PACKAGES)
    assert (repo.root / WORKFLOW).read_text() == workflow_text()
    uncommented = (
        config.replace("\n#    ", "\n    ").replace("# setup", "setup").replace("# exclude", "exclude")
    )
    assert len(parse_policy(uncommented.encode()).gpu.pools) == 4


def test_odd_names_stay_in_comments_and_the_defaults_hold(init, repo):
    odd_job = 'jobs: {a: {runs-on: ["self-hosted", "8gpu\\nbudget: 1"]}}'
    repo.commit({"a\nbudget: 1\u2028/test_it.py": "", ".github/workflows/a.yml": odd_job})

    assert init()[0] == 0
    assert parse_policy((repo.root / CONFIG_PATH).read_bytes()) == Policy()


def test_twice_is_harmless_even_after_git_changed_the_line_ends(init, repo):
    repo.commit(PROJECT)
    init()
    repo.commit({WORKFLOW: b"\xef\xbb\xbf" + workflow_text().replace("\n", "\r\n").encode()})

    status, said = init("--force")

    assert (status, said.count("unchanged")) == (0, 2)
    assert repo.git("status", "--porcelain") == ""


def test_only_what_is_forced_is_replaced(init, repo):
    config, named = "gpu:\n  workflow: gpus.yml\n", repo.root / ".github/workflows/gpus.yml"
    repo.commit({CONFIG_PATH: config, ".github/workflows/gpus.yml": "old"})

    assert "`--force workflow` replaces it" in init()[1]
    assert repo.git("status", "--porcelain") == ""
    init("--force", "workflow")
    assert ((repo.root / CONFIG_PATH).read_text(), named.read_text()) == (config, workflow_text())
    init("--force")
    assert parse_policy((repo.root / CONFIG_PATH).read_bytes()) == Policy()


def test_nothing_is_written_through_a_link_out_of_the_repository(init, repo, tmp_path):
    (tmp_path / "outside").mkdir()
    (repo.root / ".github").symlink_to(tmp_path / "outside")

    status, said = init()

    assert status == 2 and "leads out of the repository" in said
    assert list((tmp_path / "outside").iterdir()) == []


@pytest.mark.parametrize(
    ("label", "gpus"),
    [
        ("8xH100", [8]),
        ("gpu-a100-80gb-x4", [4]),
        ("linux-x86-g2-48-l4-4gpu", [4]),
        ("aws-2-gpu", [2]),
        ("h100x2", [2]),
        ("gpu-2", [None]),
        ("linux-x86-gpu", [None]),
        ("ubuntu-22.04-gpu", [None]),
        ("cuda-12-gpu", [None]),
        ("gpu-x64", [None]),
        ("linux-amd64-cpu16", []),
        ("tpu-v5e-8", []),
    ],
)
def test_count_is_taken_only_from_a_label_that_states_it(label, gpus):
    workflow = f"jobs: {{a: {{runs-on: {{group: all, labels: {label}}}}}}}"

    assert [pool.gpus for pool in candidates(labels_in(workflow.encode()))] == gpus


@pytest.mark.parametrize(
    ("files", "command", "place"),
    [
        (
            {"uv.lock": "", "pyproject.toml": "[dependency-groups]\ntest = []"},
            "--group test",
            DependencyLocation.ROOT,
        ),
        (
            {"pyproject.toml": "[tool.ruff]", "requirements.txt": ""},
            "-r requirements.txt pytest",
            DependencyLocation.ROOT,
        ),
        (
            {"requirements-dev.txt": "", "requirements.txt": ""},
            "-r requirements.txt pytest",
            DependencyLocation.ROOT,
        ),
        ({"ci/requirements-gpu.txt": ""}, "-r ci/requirements-gpu.txt pytest", DependencyLocation.ONE_FOLDER),
        (
            {"a/requirements.txt": "", "a/b/setup.py": "", "c/setup.py": "", "c/__init__.py": ""},
            "-r a/requirements.txt pytest",
            DependencyLocation.ONE_FOLDER,
        ),
        (
            {"docs/requirements.txt": "", "py lib/setup.py": ""},
            "-e './py lib' pytest",
            DependencyLocation.ONE_FOLDER,
        ),
        (
            {".ci/requirements.txt": "", "a/setup.py": "", "b/setup.py": ""},
            "./a pytest",
            DependencyLocation.MANY_FOLDERS,
        ),
    ],
)
def test_dependencies_are_found_where_projects_keep_them(init, repo, files, command, place):
    repo.write(files)

    found = find_dependencies(Codebase(repo.root))

    assert found.command.endswith(command) and found.location is place
    init()
    setup = parse_policy((repo.root / CONFIG_PATH).read_bytes()).setup
    assert setup == (found.command if place is DependencyLocation.ONE_FOLDER else None)


def test_launch_lines_are_proposed_as_scripts_and_not_turned_on(init, repo):
    readme = "Run `torchrun --standalone train.py`.\r\n\r\n"
    readme += "python plot.py\r\ntorchrun gone.py\r\npython fit.py --lr 1\r\n"
    files = {
        "train.py": "1",
        "plot.py": "1",
        "fit.py": "import jax, optax",
        "more/tune.py": "1",
        "README.md": readme,
    }
    repo.commit(
        {**files, "more/go.sh": "accelerate launch \\\n  tune.py --name 'a b' > log\ntorchrun train.py --big"}
    )
    init()
    config = (repo.root / CONFIG_PATH).read_text()
    assert parse_policy(config.encode()).scripts == ()
    scripts = parse_policy(
        config.replace("# scripts", "scripts").replace("#   - run", "  - run").encode()
    ).scripts
    assert [each.run for each in scripts] == [
        "torchrun --standalone train.py",
        "python fit.py --lr 1",
        "cd more && accelerate launch tune.py --name 'a b'",
    ]


@pytest.mark.parametrize(
    ("origin", "enterprise_server"),
    [
        ("https://git.acme.example/ml/mixer.git", True),
        ("git@git.acme.example:ml/mixer.git", True),
        ("ssh://git@github.company.example:2222/ml/mixer", True),
        ("https://token@github.com/ml/mixer", False),
        ("git@github.com-work:ml/mixer.git", False),
        ("ssh://git@ssh.github.com:443/ml/mixer.git", False),
        ("acme@acme.ghe.com:ml/mixer.git", False),
        ("../mixer.git", False),
    ],
)
def test_the_workflow_is_for_the_server_that_hosts_the_repository(init, repo, origin, enterprise_server):
    repo.git("remote", "add", "origin", origin)

    init()

    assert (repo.root / WORKFLOW).read_text() == workflow_text(enterprise_server)
    assert (
        "self-hosted" in parse_policy((repo.root / CONFIG_PATH).read_bytes()).runs_on
    ) is enterprise_server


def test_invalid_config_is_named_by_its_own_path(init, repo):
    repo.commit({".github/ranksweep.yaml": "cuonts: [1]"})

    status, said = init()

    assert status == 2 and ".github/ranksweep.yaml:1: unknown key" in said
