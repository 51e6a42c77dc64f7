"""What a user holds: the estimators, their settings and their stored forms."""
