"""Generation of synthetic speech and ratings."""
