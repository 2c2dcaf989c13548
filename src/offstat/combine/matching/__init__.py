"""Statistical matching: what two surveys of different people say about a joint table."""
