"""How much arithmetic and memory traffic the operators needed, against the device's limits."""
