"""Durations, lists of names, errors and masked secrets, as people read them."""
