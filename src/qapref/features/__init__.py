"""Feature extraction, and the stores that cache its results by audio hash."""
