"""What the agents for model providers share: keys, SDK clients, retries and token ids."""
