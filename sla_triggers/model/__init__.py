"""The values that everything else passes around, and the checks on what users type."""
