"""Turns what a DAG declares into watchers."""
