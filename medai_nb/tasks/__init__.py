"""What a notebook defines: a `Task`, on one of the bases in `images`, `series` and `detection`."""
