"""Ways to be told by the interpreter about lines and calls, without changing any code."""
