"""What training minimises: the equations of `losses`, combined into named terms."""
