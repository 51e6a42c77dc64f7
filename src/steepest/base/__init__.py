"""What every layer uses: names for arrays, checks on settings, and the wording of messages."""
