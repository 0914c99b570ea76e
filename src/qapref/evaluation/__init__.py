"""Metrics on the test clips, and significance tests between methods."""
