"""Models that map features to scores, and their serialization."""
