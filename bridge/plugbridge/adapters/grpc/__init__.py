"""The plugin that the bridge launches for `grpc =`. It uses only the kit's public names."""
