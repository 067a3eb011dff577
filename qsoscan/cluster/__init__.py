"""Work units, and the processes and ranks that run them."""
