"""What `numscope probe` measures, with one folder for each analysis."""
