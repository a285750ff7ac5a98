"""What every method returns, its predictive distribution, and its diagnostics."""
