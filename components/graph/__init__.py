"""Steps, the policies that cut them, and their capture."""
