"""What is kept on disk. docs/reference/format.md describes it."""
