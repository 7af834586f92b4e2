"""The HTTP server, which is handed its routes: its connections, and the gate that every request passes."""
