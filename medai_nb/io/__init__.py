"""From bytes to arrays and tables: images, DICOM, series, tables and boxes. Nothing here knows of labels."""
