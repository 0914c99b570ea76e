"""Column mapping, reshaping and parsing of user-supplied rating tables."""
