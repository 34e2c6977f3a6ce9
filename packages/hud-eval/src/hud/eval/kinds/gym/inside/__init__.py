"""What runs in a gym's container, sent there as text. It is for Python 3.8, and imports little."""
