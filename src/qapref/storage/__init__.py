"""Atomic writes, output manifests, caches and migrations: data that persists between runs."""
