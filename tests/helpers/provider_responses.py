"""Responses in the shapes that providers send. Ids and request numbers are made up."""

from stand_in_server import Response

# The official client obeys this header, which spares the tests its back-off.
_SOON = {"retry-after-ms": "1"}


def _error(status, **fields):
    return Response({"error": fields}, status, _SOON)


# OpenAI: the fields of openai-python's types/shared/error_object.py, with a message that its
# users have reported.
OPENAI_NEEDS_AUDIO = _error(
    400,
    message="This model requires that either input content or output modality contain audio.",
    type="invalid_request_error",
    param="model",
    code="invalid_value",
)
# Azure OpenAI, as its users have reported it.
AZURE_FILTER = _error(
    400, message="The response was filtered", type=None, param="prompt", code="content_filter"
)
# Alibaba Model Studio, as quoted in camel-ai/owl#432.
ALIBABA_FILTER = _error(
    400,
    code="data_inspection_failed",
    param=None,
    message="Input data may contain inappropriate content.",
    type="data_inspection_failed",
)
# OpenRouter: openrouter.ai/docs/errors. An error after the model has started comes with HTTP 200.
OPENROUTER_FILTER = _error(
    403, code=403, message="Input flagged", metadata={"reasons": ["hate"], "flagged_input": "..."}
)
OPENROUTER_MODEL_DOWN = _error(200, code=502, message="The model is down")
# The new-api gateway, as its users have reported it.
GATEWAY_FILTER = _error(
    500, message="sensitive words detected", type="new_api_error", code="sensitive_words_detected"
)
# A gateway in front of Gemini, for a blocked prompt: BerriAI/litellm#40477.
NO_CHOICES = Response({"model": "tiny", "choices": []})
# llama.cpp: tools/server/README.md and tools/server/server-common.cpp.
LLAMA_CPP_LOADING = _error(503, code=503, message="Loading model", type="unavailable_error")
LLAMA_CPP_CONTEXT = _error(
    400,
    code=400,
    message="the request exceeds the available context size, try increasing it",
    type="exceed_context_size_error",
)
LLAMA_CPP_NO_MMPROJ = _error(
    500,
    code=500,
    message="audio input is not supported - hint: if this is unexpected, you may need to provide "
    "the mmproj",
)
# vLLM: ErrorInfo in its protocol.py, and `_check_model` in its serving.py.
VLLM_NO_SUCH_MODEL = _error(
    404, message="The model `tiny` does not exist.", type="NotFoundError", param="model", code=404
)
# Gemini wraps its errors in an array: RUC-NLPIR/Arbor#49 and n4ze3m/page-assist#406.
GEMINI_NO_LOGPROBS = Response(
    [
        {
            "error": {
                "code": 400,
                "message": 'Invalid JSON payload received. Unknown name "logprobs": Cannot find '
                "field.",
                "status": "INVALID_ARGUMENT",
            }
        }
    ],
    400,
)
GEMINI_RATE_LIMIT = Response([{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED"}}], 429, _SOON)

# openai-python's types/completion_usage.py.
OPENAI_USAGE = {
    "prompt_tokens": 60,
    "completion_tokens": 9,
    "total_tokens": 69,
    "prompt_tokens_details": {"audio_tokens": 20, "cached_tokens": 0, "text_tokens": 40},
    "completion_tokens_details": {"audio_tokens": 6, "reasoning_tokens": 0, "text_tokens": 3},
}


def speech(data, transcript):
    """A message's `audio`: openai-python's types/chat/chat_completion_audio.py."""
    return {"id": "audio_1", "data": data, "expires_at": 1_800_000_000, "transcript": transcript}
