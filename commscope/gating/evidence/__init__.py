"""Whether a slower run shows a change in the program, or only a noisy machine."""
