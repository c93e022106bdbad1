"""Changes to decoded batches."""
