"""Whether stated probabilities hold on held-out rows. See docs/science/calibration.md."""
