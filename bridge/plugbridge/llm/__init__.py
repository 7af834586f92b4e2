"""The gateway through which plugins call models. It is imported only if `[llm]` is configured."""
