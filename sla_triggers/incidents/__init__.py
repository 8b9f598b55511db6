"""Turns the judge's alerts into messages: who hears what, grouped how, and when."""
