"""What MC dropout and mean-field VI share. Everything here imports torch."""
