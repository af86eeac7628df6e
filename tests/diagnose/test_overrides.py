from bot.analysis.codebase import BaseCodebase, Codebase
from bot.analysis.diff import changed_files
from bot.diagnose.overrides import added_overrides

IGNORE = "# ranksweep: ignore[hang]"
# By file: the old text, the new one, and the lines to show.
FILES = {
    "apostrophe.py": ("", f'wait("can\'t")  {IGNORE}\n', [1]),
    "hash.py": ("", f'wait("#")  {IGNORE}\n', [1]),
    "form_feed.py": ("a\n\f\nb\n", f"a\n\f\nb  {IGNORE}\n", [3]),
    "docstring.py": ("", f'"""\nWrite {IGNORE}\n"""\n', []),
    "to_another_statement.py": (f"{IGNORE}\na\nb\nc\n", f"a\nb\n{IGNORE}\nc\n", [3]),
    "with_its_statement.py": (f"{IGNORE}\na\nb\nc\nd\n", f"b\nc\nd\n{IGNORE}\na\n", []),
}


def test_each_suppression_that_is_new_where_it_takes_effect_is_shown(repo):
    commit = repo.commit({path: old.encode() for path, (old, _, _) in FILES.items()})
    repo.write({path: new.encode() for path, (_, new, _) in FILES.items()})
    base = BaseCodebase(Codebase(repo.root), commit, changed_files(repo.root, commit))
    assert {(each.path, each.line) for each in added_overrides(base, (), ())} == {
        (path, line) for path, (_, _, lines) in FILES.items() for line in lines
    }
