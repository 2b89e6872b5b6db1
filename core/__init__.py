"""What knows nothing of the subject: files, locks, signals, flags, the terminal and plugins."""
