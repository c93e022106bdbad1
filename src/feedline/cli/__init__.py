"""The feedline command."""
