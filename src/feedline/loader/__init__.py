"""Running requests: threads, read-ahead, the memory budget, state and statistics."""
