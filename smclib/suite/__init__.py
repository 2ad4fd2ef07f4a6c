"""From a profile to its runs, and from many runs to one answer."""
