"""How far a posterior is from the reference, and the verdict. See docs/science/verdicts.md."""
