"""What one completion may cost at most, and what it has cost so far."""

from plugbridge.config.spending import MAX_AMOUNT, MICROS, ModelConfig
from plugbridge.core.chat import Chat, Usage

# What a chat template adds to each turn, and to the whole with its own system prompt, at most.
TURN_TOKENS = 8
TEMPLATE_TOKENS = 64
# Providers count an image in their own ways. Most take less than this for a large one.
IMAGE_TOKENS = 4096
# English on common tokenisers, for when the provider gives no figures.
BYTES_A_TOKEN = 4


class Meter:
    def __init__(self, chat: Chat, model: ModelConfig, max_output_tokens: int) -> None:
        self._model = model
        bodies = [block.body for turn in chat.turns for block in turn.content]
        size = sum(len(body.encode()) for body in bodies if isinstance(body, str))
        images = sum(isinstance(body, bytes) for body in bodies)
        others = TURN_TOKENS * len(chat.turns) + IMAGE_TOKENS * images
        # No token is shorter than a byte.
        self.most = self._priced(size + others + TEMPLATE_TOKENS, max_output_tokens)
        self.pieces = 0
        self._counted = -(-size // BYTES_A_TOKEN) + others, 0
        # What has come since the provider last gave a count.
        self._uncounted_pieces = self._uncounted_bytes = 0

    def add(self, text: str) -> None:
        self.pieces += 1
        self._uncounted_pieces += 1
        self._uncounted_bytes += len(text.encode())

    def count(self, input: int, output: int) -> None:
        self._counted = min(input, MAX_AMOUNT // MICROS), min(output, MAX_AMOUNT // MICROS)
        self._uncounted_pieces = self._uncounted_bytes = 0

    @property
    def usage(self) -> Usage:
        """The provider's figures, and an estimate for what they do not cover."""
        input, output = self._counted
        estimate = max(self._uncounted_pieces, -(-self._uncounted_bytes // BYTES_A_TOKEN))
        return self._priced(input, max(output, min(output + estimate, self.most.output_tokens)))

    def _priced(self, input: int, output: int) -> Usage:
        millionths = input * (self._model.input_price or 0) + output * (self._model.output_price or 0)
        return Usage(input, output, min(-(-millionths // 1_000_000), MAX_AMOUNT))
