"""Embeddings of anything, as a 2-D array."""
