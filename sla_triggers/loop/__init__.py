"""The one loop, which saves, silences and delivers for a watcher and a monitor alike."""
