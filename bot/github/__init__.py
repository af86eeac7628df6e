"""What GitHub sends, what we post, and the calls that post it."""
