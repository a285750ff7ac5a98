"""The parts of the HMC fit. Everything here imports JAX."""
