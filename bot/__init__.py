"""ranksweep. The command, the config file and the JSON report are its interface; these modules are not."""
