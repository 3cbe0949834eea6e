"""`restdx-data import`: recognise a foreign format, read it, and write it as a BIDS data set."""
