"""What a method is judged against, and the diagnostics by which HMC's draws earn that place."""
