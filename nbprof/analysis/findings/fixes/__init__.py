"""Code to copy, made from the user's own statements and names."""
