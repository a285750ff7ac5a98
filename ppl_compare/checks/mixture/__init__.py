"""Whether draws of the weights have the shape that dropout assumes. See docs/science/mixture.md."""
