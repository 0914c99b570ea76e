"""Assignment of clips to train, dev and test, with no speaker in two partitions."""
