"""The ways of judging training, one a file."""
