"""What is stored, written field by field, with a reader for each format version."""
