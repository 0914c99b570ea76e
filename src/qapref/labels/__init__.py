"""Preference labels for learning to rank: from ratings to ordered pairs of clips."""
