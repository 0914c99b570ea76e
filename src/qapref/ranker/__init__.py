"""The exported ranker: its files, its export from a study, and inference with it."""
