"""Each notebook's parameters, and its demo, fast and writeup settings."""
