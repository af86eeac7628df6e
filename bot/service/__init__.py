"""The GitHub App's server. Each webhook becomes a job with stages: triage, announce, sweep, publish."""
