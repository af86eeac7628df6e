import venv
from pathlib import Path

import pytest

import bot
from bot.model import UsageError
from bot.sandbox.availability import why_unavailable
from bot.sandbox.settings import Limit


async def why(*args):
    return str(await why_unavailable(*args))


async def test_it_starts_here(settings):
    assert await why_unavailable(settings()) is None


async def test_missing_bubblewrap_is_named(settings, tmp_path):
    assert "bwrap is not on PATH. Install bubblewrap" in await why(settings(PATH=str(tmp_path)))


async def test_a_host_that_forbids_namespaces_is_told_how_to_allow_them(settings, tmp_path):
    (tmp_path / "bwrap").write_text(
        "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1"
    )
    (tmp_path / "bwrap").chmod(0o755)

    said = await why(settings(PATH=str(tmp_path)))

    assert "No permissions to create new namespace" in said
    assert "user.max_user_namespaces" in said


async def test_a_secret_inside_what_it_needs_is_refused_even_behind_a_link(settings, tmp_path):
    key = Path(bot.__file__).resolve().with_name("app.pem")
    (tmp_path / "app.pem").symlink_to(key)

    assert f"pull requests could read {key}" in await why(settings([tmp_path / "app.pem"]))


async def test_the_cache_cannot_be_shown(settings, tmp_path):
    said = await why(settings(RANKSWEEP_SANDBOX_PATHS=str(tmp_path)))

    assert f"could read {tmp_path / 'cache'}" in said


async def test_an_interpreter_made_beside_the_key_runs_but_lacks_pytest(settings, tmp_path):
    venv.create(tmp_path, symlinks=True)

    said = await why(settings([tmp_path / "app.pem"]), str(tmp_path / "bin/python"))

    assert f"{tmp_path}/bin/python: No module named pytest" in said


@pytest.mark.parametrize("text", ["1.5G", "1536m", " 1536 MiB ", "1.5gb"])
def test_sizes_are_read_as_people_type_them(settings, text):
    assert settings(RANKSWEEP_SANDBOX_MEMORY=text).limits[Limit.MEMORY] == 1536 * 2**20


@pytest.mark.parametrize(
    ("name", "text"),
    [(Limit.MEMORY, "8"), (Limit.DISK, "0G"), (Limit.PROCESSES, "4k"), ("RANKSWEEP_SANDBOX_PATHS", "data")],
)
def test_a_bad_setting_is_named(settings, name, text):
    with pytest.raises(UsageError, match=name):
        settings(**{name: text})


def test_only_index_settings_reach_a_build(settings):
    chosen = settings(UV_INDEX_URL="a", UV_PUBLISH_TOKEN="b", UV_CACHE_DIR="c", RANKSWEEP_PRIVATE_KEY="d")

    assert chosen.index_variables == {"UV_INDEX_URL": "a"}
