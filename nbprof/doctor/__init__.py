"""`nbprof doctor`: will GPU tracing work here, and if not, what to do."""
