"""What the compiled backends have in common."""
