"""The programs whose misses may be looked into."""
