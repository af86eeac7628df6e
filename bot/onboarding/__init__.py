"""Gets a new user started: the set-up page that registers the App, `init` and `doctor`."""
