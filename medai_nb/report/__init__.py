"""Figures, and the page that holds a run's results."""
