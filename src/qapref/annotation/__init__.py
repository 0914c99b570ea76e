"""Annotation batches: excludes and samples the segments of a search, and writes them for raters."""
