"""The part of the loop that does a monitor's looking. Its steps are generators, which yield the loop's requests."""
