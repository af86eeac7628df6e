"""What the frameworks share in watching training, and in having one device repeat it."""
