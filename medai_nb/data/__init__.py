"""From files to arrays and tables: readers, layouts, folds and the cache."""
