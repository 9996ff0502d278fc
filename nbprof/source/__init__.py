"""The user's source code: whose a file is, its text, and the names of its frames."""
