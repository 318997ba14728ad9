"""`Job` and `run`: attempts, readiness, failures and restarts."""
