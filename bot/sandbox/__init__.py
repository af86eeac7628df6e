"""Fetches a pull request, installs its dependencies and runs it, away from the service's secrets."""
