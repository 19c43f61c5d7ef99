"""Small runs to try commscope on, and the code that makes them."""
