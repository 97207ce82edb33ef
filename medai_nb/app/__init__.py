"""The web page and REST API of `medai serve`."""
