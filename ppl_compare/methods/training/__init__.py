"""What the methods that optimise share. Everything here imports torch."""
