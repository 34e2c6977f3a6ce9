"""The loop in which a model calls tools, in no provider's format."""
