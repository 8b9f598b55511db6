"""A watcher: the deadlines of one run, and the evidence from its task states."""
