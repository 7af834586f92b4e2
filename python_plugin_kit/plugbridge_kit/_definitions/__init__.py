"""What an author defines: tools, resources and prompts, their handlers and their schemas."""
