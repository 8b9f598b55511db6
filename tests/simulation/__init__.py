"""Plays the real watch loop through random timelines and faults, on a fake clock. `make faults` runs it."""
