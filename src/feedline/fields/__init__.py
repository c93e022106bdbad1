"""What stored keys mean, and how that is inferred."""
