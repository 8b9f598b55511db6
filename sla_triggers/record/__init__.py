"""The record that a watcher or a monitor keeps, the journal that changes it, and its stored formats."""
