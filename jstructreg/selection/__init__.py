"""Ways to choose lam."""
