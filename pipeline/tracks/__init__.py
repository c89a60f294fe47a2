"""Which tracks a command means, and making those that are missing."""
