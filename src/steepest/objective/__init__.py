"""What is minimised: a loss over some rows, plus a penalty."""
