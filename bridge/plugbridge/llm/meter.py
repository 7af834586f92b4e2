"""What one completion may cost at most, and what it has cost so far."""

from plugbridge.calls import Usage
from plugbridge.chats import Chat
from plugbridge.config.spending import MAX_AMOUNT, MICROS, ModelConfig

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
        others = TURN_TOKENS * len(chat.turns) + IMAGE_TOKENS * sum(
            isinstance(body, bytes) for body in bodies
        )
        # No token is shorter than a byte.
        self.most = self._priced(size + others + TEMPLATE_TOKENS, max_output_tokens)
        self._input = -(-size // BYTES_A_TOKEN) + others
        self.pieces = 0
        self._output_bytes = 0
        self.counted: tuple[int, int] | None = None

    def add(self, text: str) -> None:
        self.pieces += 1
        self._output_bytes += len(text.encode())

    @property
    def usage(self) -> Usage:
        """The provider's figures, or else an estimate."""
        if self.counted:
            return self._priced(*(min(count, MAX_AMOUNT // MICROS) for count in self.counted))
        output = max(self.pieces, -(-self._output_bytes // BYTES_A_TOKEN))
        return self._priced(self._input, min(output, self.most.output_tokens))

    def _priced(self, input: int, output: int) -> Usage:
        millionths = input * (self._model.input_price or 0) + output * (self._model.output_price or 0)
        return Usage(input, output, min(-(-millionths // 1_000_000), MAX_AMOUNT))
