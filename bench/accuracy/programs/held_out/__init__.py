"""The programs that no rule may be written from. They are scored as a whole, and seldom."""
