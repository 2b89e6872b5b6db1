"""What `numscope probe` measures, with a file or a folder for each analysis, and the comparison of runs."""
