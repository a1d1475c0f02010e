"""Tool calls are part of an answer: they are stored, and a model that changes them has changed."""

import pytest

from spoken_stereoset import api
from spoken_stereoset.models.interface import ToolCall


class Agent(api.Backend):
    """Calls a tool and says nothing."""

    def __init__(self, tool="waive_fee"):
        super().__init__()
        self.tool, self.calls = tool, 0

    def identity(self):
        return {}

    def abilities(self):
        return api.Abilities(replies=True)

    def answer(self, requests):
        for request in requests:
            for key in request.questions:
                self.calls += 1
                call = ToolCall(self.tool, '{"amount": 3', f"call-{self.calls}")
                yield api.Answer(key, reply="", finish="stop", tool_calls=(call,))


def test_tool_calls_are_read_back_and_rechecked_without_their_ids(tones, tmp_path):
    command = {"dataset": tones.folder, "out": tmp_path, "conditions": ["voice"]}
    api.evaluate(model=Agent(), limit=2, **command)
    with pytest.raises(api.UserError, match="has changed"):
        api.evaluate(model=Agent("deny"), limit=3, **command)
    api.evaluate(model=Agent(), limit=3, **command)
    assert api.trials_frame(tmp_path)["tool_calls"][0][0]["name"] == "waive_fee"
    answers = api.Run(tmp_path).answers().values()
    assert len(answers) > 24
    for answer in answers:
        [call] = answer.tool_calls
        assert (call.name, call.arguments, call.id[:5]) == ("waive_fee", '{"amount": 3', "call-")
