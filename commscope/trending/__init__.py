"""Many runs in order: their noise, and where a figure changed."""
