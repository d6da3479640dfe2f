"""Programs of our own: those that `plans` and `speed` need, and mechanisms that no library has."""
