"""The life of a watcher: its time in the triggerer, its stints on a worker, and what it tells of both."""
