"""Who is calling over HTTP, and how the bridge vouches for them to remote plugins."""
