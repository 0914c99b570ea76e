"""The corpus data model: clips, ratings, comparisons and attributes."""
