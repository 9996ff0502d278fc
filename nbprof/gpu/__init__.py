"""What the driver and the devices say, asked without changing them."""
