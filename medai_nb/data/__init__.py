"""From a folder to a checked data set: layouts, labels, groups, splits, copies and the cache."""
