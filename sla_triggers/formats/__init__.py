"""What is stored and sent. The stored names are those of the model's fields, and a fixture of each format pins them."""
