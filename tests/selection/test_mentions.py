import pytest

from bot.analysis.codebase import BaseCodebase, Codebase
from bot.analysis.diff import changed_files
from bot.policy import Policy
from bot.selection.select import select_changed


def selected(repo, files, changed):
    base = repo.commit({changed: "x = 1\n", **files, "test_other.py": "def test_it(): ...\n"})
    repo.write({changed: "x = 2\n"})
    head = Codebase(repo.root)
    selection = select_changed(
        head, BaseCodebase(head, base, changed_files(repo.root, base)), Policy(), False
    )
    return [entry.path for entry in selection.entries]


@pytest.mark.parametrize(
    ("changed", "text", "others"),
    [
        ("configs/a.json", "open('configs/a.json')", {}),
        ("configs/a.json", "open(f'configs/{name}.json')", {}),
        ("data/set/a.npy", "(ROOT / 'data').rglob('*')", {}),
        ("a.json", "ROOT.glob('*.json')", {}),
        ("conf/base.yml", "load('conf/big.yml')", {"conf/big.yml": "base_config: base.yml"}),
        ("conf/base.yaml", "import app", {"app.py": "@hydra.main(config_name='base')\ndef main(): ..."}),
        ("tools/train.py", "run([python, ROOT / 'tools' / 'train.py'])", {"other/train.py": ""}),
        ("tools/train.py", "run(f'torchrun {ROOT}/tools/train.py --steps 1')", {}),
        ("pkg/train.py", "run([python, '-m', 'pkg.train'])", {}),
        ("pkg/__main__.py", "run('python -m pkg')", {}),
        ("model.py", "run(['python', 'train.py'])", {"train.py": "import model"}),
        ("train.py", "run(['bash', 'launch.sh'])", {"launch.sh": "torchrun \\\n  train.py"}),
    ],
)
def test_a_test_is_selected_for_what_it_reads_or_starts(repo, changed, text, others):
    assert selected(repo, {"test_it.py": text, **others}, changed) == ["test_it.py"]


@pytest.mark.parametrize(
    ("changed", "text", "others"),
    [
        ("configs/a.json", "open('other/data.json')", {}),
        ("docs/guide.md", "ROOT / 'docs'", {}),
        ("train.py", "# As in train.py.", {}),
        ("old/train.py", "run(['python', 'tools/train.py'])", {"tools/train.py": ""}),
        ("old/train.py", "run(['python', ROOT / 'tools' / 'train.py'])", {"tools/train.py": ""}),
    ],
)
def test_it_is_not_for_other_files(repo, changed, text, others):
    assert selected(repo, {"test_it.py": text, **others}, changed) == []


@pytest.mark.parametrize(
    ("text", "is_selected"), [('put(x.shape, "cpu")', False), ('glob("cpu", "*.sh")', True)]
)
def test_a_shell_script_is_used_by_its_folders_name_only_beside_its_suffix(repo, text, is_selected):
    files = {"tests/test_it.py": f"def test_it():\n    {text}\n"}
    assert bool(selected(repo, files, "jobs/cpu/run.sh")) is is_selected
