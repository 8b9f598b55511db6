"""Calls callbacks, on a worker or in the triggerer."""
