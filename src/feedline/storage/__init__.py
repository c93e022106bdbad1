"""Paths and patterns, compression, and the cache folder."""
