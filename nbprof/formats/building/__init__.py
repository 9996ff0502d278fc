"""What the readers share in building a Trace."""
