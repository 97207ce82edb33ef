"""Small generated data sets, each in its competition's exact layout."""
