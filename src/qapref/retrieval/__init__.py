"""Searches unlabelled audio with a trained ranker."""
