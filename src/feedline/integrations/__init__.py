"""Adapters to frameworks, each of which only its own module imports."""
