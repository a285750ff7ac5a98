"""The ways of fitting: one file for each, behind the interface in `registry`."""
