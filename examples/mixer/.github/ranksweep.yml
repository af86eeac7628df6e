# This file is optional. It keeps the demo short: no extra run on 3 devices, and no pytest plugins to load.
probe_counts: []
env:
  PYTEST_DISABLE_PLUGIN_AUTOLOAD: 1
