"""Reviews that run in GitHub Actions: all GPU reviews, and CPU reviews with `executor: actions`."""
