"""One importer for each corpus format: from files as users hold them to a `Corpus`."""
