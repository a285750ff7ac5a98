"""Posteriors as torch modules. Each part maps inputs to f (draw, row, function)."""
