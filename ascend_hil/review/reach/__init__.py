"""Which checks run which upstream code, and so which checks a change needs."""
