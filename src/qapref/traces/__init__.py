"""Reading and binning of traces: time-continuous ratings."""
