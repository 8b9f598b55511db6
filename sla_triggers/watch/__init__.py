"""The watch loop, which decides what a watcher does next wherever it runs."""
