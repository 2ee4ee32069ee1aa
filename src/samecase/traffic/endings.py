"""What the providers' words for the end of a reply mean."""

from samecase.model.traces import BadEnding

_CUT_OFF = ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded")
_REFUSED = (
    *("refusal", "content_filter", "content_filtered", "guardrail_intervened", "sensitive"),
    *("safety", "recitation", "blocklist", "prohibited_content", "spii", "image_safety"),
)


def bad_ending(word: object) -> BadEnding | None:
    said = str(word).lower().replace("-", "_")
    return "cut off" if said in _CUT_OFF else "refused" if said in _REFUSED else None
