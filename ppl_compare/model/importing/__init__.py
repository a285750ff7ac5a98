"""From a torch module to a model, and its trained weights."""
