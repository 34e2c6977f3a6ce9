"""What Docker's containers and native ones have in common. Rows are written on `backend.Backend`."""
