"""The two implementations of ``model.metadata.Metadata``."""
