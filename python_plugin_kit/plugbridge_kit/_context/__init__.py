"""What a handler is given: `Context`, with its forms, and `LlmGateway`."""
