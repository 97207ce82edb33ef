"""Each notebook's own parameters, and its demo, fast and writeup settings."""

# In the order of the series. Each has nbs/NN_<name>.ipynb, the module exported from it, and presets/<name>.py.
NOTEBOOKS = ("aptos", "rsna_pe", "siim_covid", "melanoma", "food", "your_data")
