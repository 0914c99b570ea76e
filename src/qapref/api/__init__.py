"""The public Python API: convenience wrappers around the packages that a study runs."""
