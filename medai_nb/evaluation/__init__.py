"""Scores, intervals, plots and the report."""
