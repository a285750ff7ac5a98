"""The network, its prior and its likelihood, written once for NumPy, torch and JAX."""
