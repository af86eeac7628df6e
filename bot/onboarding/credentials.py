"""The file in which the set-up page stores the App's credentials. Environment variables override it."""

import json
import os
import tempfile
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from bot.model import UsageError
from bot.service.settings import APP_ID, KEY_FILE, PRIVATE_KEY, WEBHOOK_SECRET, Environment, data_folder

CREDENTIALS = (APP_ID, PRIVATE_KEY, WEBHOOK_SECRET)


def credentials_file(env: Environment) -> Path:
    return data_folder(env) / "app.json"


def missing(env: Environment, names: tuple[str, ...] = CREDENTIALS) -> list[str]:
    given = {PRIVATE_KEY if name == KEY_FILE else name for name, value in env.items() if value.strip()}
    return [name for name in names if name not in given]


def not_set(names: list[str]) -> str:
    spelt = [f"{name} (or {KEY_FILE})" if name == PRIVATE_KEY else name for name in names]
    return f"{' and '.join(spelt)} {'is' if len(names) == 1 else 'are'} not set"


def has_no_app(env: Environment) -> bool:
    return len(missing(env)) == len(CREDENTIALS)


def with_stored(env: Environment) -> Environment:
    try:
        return with_defaults(env, _read(credentials_file(env)))
    except UsageError:
        # A damaged file does not matter if the variables hold the credentials.
        if has_no_app(env):
            raise
        return env


def with_defaults(env: Environment, stored: Environment) -> Environment:
    """Fills in unset variables. Blank ones count as unset, as Compose passes those that the host lacks."""
    if env.get(APP_ID, "").strip() not in ("", stored.get(APP_ID)):
        # The file is for another App. Mixing the two would fail later, with a confusing error.
        return env
    return {**env, **{name: stored[name] for name in missing(env, tuple(stored))}}


def store(path: Path, variables: Environment) -> None:
    """Writes the file atomically, readable by this user alone."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".app-") as draft:
        json.dump(dict(variables), draft, indent=2)
        draft.flush()
        os.fsync(draft.fileno())
        # Unlike a rename, this fails rather than replace another App's key.
        os.link(draft.name, path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _read(path: Path) -> Environment:
    try:
        return TypeAdapter(dict[str, str]).validate_json(path.read_text("utf-8-sig", "replace"))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from None
    except ValidationError:
        # Not the error's own text, which quotes the file.
        raise UsageError(f"{path} is not a JSON object of variables; mend it, or move it away") from None
