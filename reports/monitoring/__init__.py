"""A monitored run, for the terminal, a postmortem, the page and Prometheus."""
