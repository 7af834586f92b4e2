"""The protocols that the bridge speaks to plugins."""
