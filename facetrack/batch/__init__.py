"""The job: listing, resuming, and running work as Ray tasks. Only this package imports Ray."""
