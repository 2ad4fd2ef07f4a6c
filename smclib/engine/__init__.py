"""One training loop, for every method, model and data source."""
