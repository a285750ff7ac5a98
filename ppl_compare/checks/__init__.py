"""What is measured of a posterior. No check fits anything, and no method checks itself."""
