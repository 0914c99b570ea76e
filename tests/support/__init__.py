"""Synthetic inputs, mocks and reference implementations that several test modules share."""
