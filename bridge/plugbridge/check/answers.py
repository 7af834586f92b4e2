"""Answers a plugin's questions from a sample, as a client would."""

from collections.abc import Iterator
from typing import Any

from plugbridge.core.errors import CallError
from plugbridge.core.outcome import Question, Questions, Resume

CAPABILITIES: dict[str, Any] = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}


def resume(questions: Questions, answers: Iterator[Any]) -> Resume:
    """Takes one answer for each question, in the order of their keys."""
    responses = {}
    for key, question in questions.by_key.items():
        try:
            responses[key] = _response(question, next(answers))
        except StopIteration:
            asked = question.params.get("message", question.method)
            raise CallError(
                "unanswered", f'the plugin asked {asked!r}; add to the sample\'s "answers"'
            ) from None
    return Resume(responses, questions.state)


def _response(question: Question, answer: Any) -> dict[str, Any]:
    match question.method, answer:
        case "elicitation/create", True:
            return {"action": "accept", "content": {}}
        case "elicitation/create", False | None:
            return {"action": "decline"}
        case "elicitation/create", dict():
            return {"action": "accept", "content": answer}
        case "sampling/createMessage", str():
            return {"role": "assistant", "model": "sample", "content": {"type": "text", "text": answer}}
        case "roots/list", list():
            return {"roots": [{"uri": uri} for uri in answer]}
    raise CallError("unanswered", f"{answer!r} is no answer to {question.method}")
