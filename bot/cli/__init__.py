"""The `ranksweep` command."""
