"""What is measured: the rows, and the data, reference and peer of each."""
