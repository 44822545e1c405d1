"""Text files: their encodings, and the XML, YAML and JSON in them."""
