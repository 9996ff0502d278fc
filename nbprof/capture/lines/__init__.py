"""Following the Python code: its lines, its calls and its steps, and the clock that times them."""
