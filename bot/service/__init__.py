"""The GitHub App's server. Each delivery becomes a job: triage, announce, sweep, publish."""
