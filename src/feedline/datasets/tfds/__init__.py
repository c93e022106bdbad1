"""Folders that TensorFlow Datasets wrote. Classes that their metadata names are never imported."""
