"""History in; learned limits and the expected finish out."""
