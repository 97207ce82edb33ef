"""Networks, and the files that their weights are saved in."""
