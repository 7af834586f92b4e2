"""What happens to every call between the catalog and the plugin edge. Each layer wraps a Handler."""

from plugbridge.calls import Handler
from plugbridge.config import Config
from plugbridge.layers.chunks import join_chunks, keep_partial
from plugbridge.layers.deadline import deadline
from plugbridge.layers.observe import observe
from plugbridge.layers.validate import validate


def build_stack(config: Config, plugins: Handler) -> Handler:
    """Wraps `plugins`, innermost layer first."""
    # Joined chunks are a result like any other, so they are joined before results are validated.
    handler = join_chunks(plugins, config.limits)
    handler = validate(handler, config.limits)
    # The deadline covers all waiting, the plugin's queue included.
    handler = deadline(handler)
    # Outside the deadline, so that a stream that ran out of time keeps its last chunks too.
    handler = keep_partial(handler)
    # Outermost, so that every refusal is counted.
    return observe(handler)
