import os
import re

from tests.service.projects import BASE, CONFIG

# Each run plants a file, and skips with the number that it found.
PLANTS = """
    import os, pathlib, uuid, pytest

    def test_plant():
        cache = pathlib.Path(os.environ["RANKSWEEP_CACHE"])
        if cache.name != "off":
            cache.mkdir(exist_ok=True)
            (cache / f"{uuid.uuid4()}.planted").touch()
        pytest.skip(f"[{len(list(cache.glob('*.planted')))} in {cache.name}]")
    """
DRAWS = """
    import uuid, pytest

    def test_draw():
        pytest.skip(f"drew {uuid.uuid4().hex}")
    """
ONE_COUNT = BASE[CONFIG].replace("[1, 2]", "[1]")


def seen(pull, number=1):
    return pull.wait_for_check(number).summary.partition("[")[2].partition("]")[0]


def drawn(pull, number=1):
    return re.findall(r"drew (\w+)", pull.wait_for_check(number).summary)[0]


def test_a_planted_file_lasts_for_the_pull_requests_pushes_until_a_rerun(service, hosted, repo):
    hosted.set_branch("main", repo.commit({CONFIG: ONE_COUNT}))
    pull = hosted.open_pull(repo.commit({"tests/test_plant.py": PLANTS, "tests/apart/test_draw.py": DRAWS}))
    assert seen(pull) == "1 in outcomes"
    first = drawn(pull)

    pull.push(repo.commit({"tests/test_plant.py": PLANTS + "EDITED = 1\n"}))
    assert seen(pull) == "2 in outcomes"
    assert drawn(pull) == first

    service.restart(env={"RANKSWEEP_SANDBOX": "off"})
    pull.push(repo.commit({"tests/test_plant.py": PLANTS + "EDITED = 2\n"}))
    assert seen(pull) == "3 in outcomes"

    pull.rerun()
    assert seen(pull, 2) == "1 in outcomes"
    assert drawn(pull, 2) != first


def test_a_commit_by_someone_without_write_access_has_no_cache(github, service, hosted, repo):
    hosted.set_branch("main", repo.commit({CONFIG: f"{ONE_COUNT}run_tests_for: everyone\n"}))

    pull = hosted.open_pull(repo.commit({"tests/test_plant.py": PLANTS}), author="stranger", fork=True)

    assert seen(pull) == "0 in off"
    assert not os.path.exists(github.folder / "cache/pulls")
