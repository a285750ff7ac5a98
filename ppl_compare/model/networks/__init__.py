"""Networks: one file for each kind, behind the interface in `base`."""
