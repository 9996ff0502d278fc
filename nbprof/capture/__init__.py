"""Recording running code.

Starting a recording imports neither a framework nor numpy, because the user's cell may still
want to configure them. Modules that need numpy load when the recording stops.
"""
