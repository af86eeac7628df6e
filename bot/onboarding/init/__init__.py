"""`ranksweep init`: writes a config and a workflow that fit a repository."""
