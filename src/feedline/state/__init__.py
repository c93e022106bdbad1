"""The state that a model carries from one segment of a sequence to the next."""
