"""What training minimises: the equations of `losses`, composed into named terms."""
