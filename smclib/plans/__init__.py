"""From a profile to its runs, and what they will cost."""
