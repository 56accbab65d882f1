"""Laying a conversation out with the model's own template: its prompt, and any reply (spec/chats.md)."""

from collections.abc import Sequence

from msgspec.structs import replace

from ..model.model_files import ModelFiles
from ..model.sequences import shared_start
from ..model.template import Template, today
from ..support.errors import InputError
from ..wire.conversation import Conversation, Turn
from .chat import Chat, Layout, Range
from .parts import with_written_calls, written_reasoning
from .probing import Prompt, Renderer, reply_form


class TemplateLayout(Layout):
    def __init__(self, files: ModelFiles, template: Template, stop: Sequence[int]) -> None:
        super().__init__(files, stop)
        self.template = template

    def dated(self, conversation: Conversation) -> Conversation:
        if conversation.setting.date or not self.template.asks_the_date:
            return conversation
        return Conversation(conversation.turns, replace(conversation.setting, date=today()))

    def _lay_out(self, conversation: Conversation, room: int) -> Chat:
        if bool(conversation.setting.date) != self.template.asks_the_date:
            raise InputError("there must be a date exactly when the chat template asks for one")
        *earlier, last = conversation.turns
        replying = last.role == "assistant"
        renderer = Renderer(self.template, self.tokenizer, conversation.setting)
        prompt = Prompt(renderer, (earlier or [Turn("user", "")]) if replying else conversation.turns)
        text = prompt.text + (_reply(renderer, last, prompt.text) if replying else "")
        self._refuse_far_past(text, room)
        tokens = self.tokenizer.encode_flagged(text)

        def before(at: int) -> tuple[int, bool]:
            """How many tokens lie wholly before this character, and whether the next one starts before it."""
            head = self.tokenizer.encode_flagged(text[:at]) if at < len(text) else tokens
            return (count := shared_start(head, tokens)), count < len(head)

        def covering(start: int, end: int) -> Range:
            after = min(sum(before(end)), len(tokens))
            return min(before(start)[0], after), after

        asked = [at for at, turn in enumerate(conversation.turns) if turn.role != "assistant"]
        found = prompt.find(asked[-1]) if asked else None
        question = found and covering(*found)
        read = covering(len(prompt.text), len(text)) if replying else question
        if not (read and (replying or prompt.ends_with_its_last_turn())):
            raise InputError(f"the model's chat template has no place for a last message from the {last.role}")
        first = min(read[0], before(prompt.first)[0]) if len(conversation.turns) > 1 else read[0]
        unseen = "".join(sorted(self.tokenizer.unseen(text)))
        unshown = {
            f"turns.{len(earlier)}.{part}" for part in ("name", "answers", "error") if replying and getattr(last, part)
        }
        left_out = tuple(sorted(unshown | prompt.unshown()))
        return Chat(conversation, tuple(tokens), read, question, first, unseen, left_out, self.template.digest)


def _reply(renderer: Renderer, turn: Turn, prompt: str) -> str:
    """What the model would have written after the prompt. Its words, reasoning and calls are always read."""
    if not (turn.reasoning or turn.calls):
        return turn.text
    flag, (form, shown) = renderer.tokenizer.flag_markers, reply_form(renderer, turn)
    text = form if "text" in shown else turn.text + form
    if "calls" not in shown:
        text = with_written_calls(text, turn.calls, flag)
    if "reasoning" not in shown:
        opened = flag("<think>\n")
        text = written_reasoning(turn.reasoning, flag).removeprefix(opened if prompt.endswith(opened) else "") + text
    return text
