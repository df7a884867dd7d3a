"""Fit a conversation into a length by shortening what comes before the reply, never the reply."""

from kskt.chat import Example, Messages, Renderer, trained_turns

SHORTEST_PROFILE = 16


def fitted(
    renderer: Renderer, messages: Messages, room: int, *, think: bool = False
) -> Messages | None:
    """The messages, cut until their prompt is at most `room` tokens; None if it cannot be.

    Early turns go first, but leave the profile up to half of the room. Then its end goes.
    """

    def length(chat: Messages) -> int:
        return len(renderer.prompt(chat, think=think))

    if length(messages) <= room:
        return messages
    has_profile = messages[0]["role"] == "system"
    profile = renderer.text(messages[0]["content"].strip()) if has_profile else []
    turns = list(messages[has_profile:])

    def with_profile(tokens: int) -> Messages:
        text = renderer.tokenizer.decode(profile[:tokens]).rstrip("\ufffd")
        return [{"role": "system", "content": text}] * has_profile + turns

    while len(turns) > 1 and length(with_profile(room // 2)) > room:
        turns.pop(0)
    kept = len(profile)
    while (excess := length(with_profile(kept)) - room) > 0:
        kept -= excess
        if kept < SHORTEST_PROFILE:
            return None
    return with_profile(kept)


def fitted_examples(
    renderer: Renderer, messages: Messages, trace: str | None, max_length: int
) -> list[Example]:
    """A conversation's examples. If it is too long whole, each turn is fitted by itself."""
    whole = renderer.examples(messages, trace)
    if all(len(example.ids) <= max_length for example in whole):
        return whole
    examples, think = [], bool(trace)
    for turn in trained_turns(messages, trace):
        completion = renderer.completion(messages[turn]["content"], trace)
        if prompt := fitted(renderer, messages[:turn], max_length - len(completion), think=think):
            examples.append(Example.of(renderer.prompt(prompt, think=think), completion))
    return examples
