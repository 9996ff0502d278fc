"""Links each event to what caused it. All other analysis builds on this."""
