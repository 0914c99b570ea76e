"""All guessing: what `init` proposes, and the hints in errors. Reading a corpus never depends on it."""
