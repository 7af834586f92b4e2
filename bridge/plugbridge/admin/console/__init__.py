"""The console: its page, which is in `static/`, and the routes that the page reads."""
