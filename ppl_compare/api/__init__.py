"""What users call. It joins the methods, the checks, the store and the report."""
