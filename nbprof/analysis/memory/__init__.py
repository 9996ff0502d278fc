"""Follows allocated memory over time, and explains its peak and its fragmentation."""
