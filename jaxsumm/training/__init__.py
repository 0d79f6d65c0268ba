"""Training: pure steps, the devices that run them, and the loop around both."""
