"""What a monitored job and its readers must agree on. It runs inside the job, so it needs only the standard library."""
