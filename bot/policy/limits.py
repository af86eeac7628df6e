"""The config's path, and the limits on its size."""

from bot.model import UsageError

CONFIG_PATH = ".github/ranksweep.yml"
MAX_CONFIG_BYTES = 64 * 1024
MAX_CONFIG_DEPTH = 8


class ConfigError(UsageError):
    """The message names the file, the line and the key."""
