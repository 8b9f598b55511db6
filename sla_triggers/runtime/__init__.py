"""Carries out the watch loop's requests: in the triggerer, on a worker or in a simulation."""
