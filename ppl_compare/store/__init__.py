"""What is kept on disk. docs/format.md describes it."""
