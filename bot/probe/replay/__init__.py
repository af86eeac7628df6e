"""Calls the project's sharding functions again, for every rank, with unique ids in place of the data."""
