"""Calls the user's callbacks, on a worker or in the triggerer."""
