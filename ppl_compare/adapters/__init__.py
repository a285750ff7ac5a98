"""What users bring, as posteriors: modules, arrays of draws, named sites and ArviZ objects."""
