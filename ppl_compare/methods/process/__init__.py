"""The parts of the Gaussian process's fit."""
