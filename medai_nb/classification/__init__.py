"""Cross-validated image classification, written once for every notebook that needs it."""
