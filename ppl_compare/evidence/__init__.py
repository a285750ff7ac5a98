"""How close a posterior is to the reference, how well it predicts, and the verdict."""
