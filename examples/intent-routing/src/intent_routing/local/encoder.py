"""Sentence embeddings from a multilingual MiniLM, in numpy."""

import json
import math
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray
from safetensors.numpy import load_file

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_MAX_TOKENS = 128  # What it was trained on.

Array = NDArray[np.float32]


def _download(name: str) -> Path:
    """From the cache if it is there, so that no later run needs the network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(MODEL, name)
    return Path(cached if isinstance(cached, str) else hf_hub_download(MODEL, name))


def _tokenizer(vocabulary: Path) -> Any:
    """One that cuts long texts and pads none."""
    tokenizer: Any = tokenizers.Tokenizer.from_file(str(vocabulary))
    if tokenizers.__version__.startswith("0."):
        tokenizer.enable_truncation(_MAX_TOKENS)
        tokenizer.no_padding()
        return tokenizer
    tokenizer.truncation, tokenizer.padding = tokenizers.Truncation(max_length=_MAX_TOKENS), None
    return tokenizer.compile()


class Encoder:
    def __init__(self, folder: str | None = None) -> None:
        config, vocabulary, weights = (Path(folder, n) if folder else _download(n) for n in _FILES)
        self._config = json.loads(config.read_bytes())
        self._weights = load_file(weights)
        self._tokenizer = _tokenizer(vocabulary)

    def tokens(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text).ids)

    def embed(self, texts: Sequence[str]) -> Array:
        """A unit vector for each text. Texts of one length go together, so none needs padding."""
        tokens = [self.tokens(text) for text in texts]
        vectors = np.empty((len(texts), self._config["hidden_size"]), np.float32)
        by_length = sorted(range(len(texts)), key=lambda at: len(tokens[at]))
        for _, group in groupby(by_length, key=lambda at: len(tokens[at])):
            batch = list(group)
            vectors[batch] = self._forward(np.array([tokens[at] for at in batch])).mean(axis=1)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors

    def _forward(self, tokens: NDArray[np.int64]) -> Array:
        x = (
            self._weights["embeddings.word_embeddings.weight"][tokens]
            + self._weights["embeddings.position_embeddings.weight"][: tokens.shape[1]]
            + self._weights["embeddings.token_type_embeddings.weight"][0]
        )
        x = self._normalize(x, "embeddings")
        for number in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            x = self._add(
                x, self._attend(x, f"{layer}.attention.self"), f"{layer}.attention.output"
            )
            x = self._add(
                x, _gelu(self._linear(x, f"{layer}.intermediate.dense")), f"{layer}.output"
            )
        return x

    def _attend(self, x: Array, name: str) -> Array:
        heads = (*x.shape[:2], self._config["num_attention_heads"], -1)
        query, key, value = (
            self._linear(x, f"{name}.{part}").reshape(heads).swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        attention = softmax(query @ key.swapaxes(2, 3) / math.sqrt(query.shape[-1]))
        return (attention @ value).swapaxes(1, 2).reshape(x.shape)

    def _add(self, x: Array, update: Array, name: str) -> Array:
        return self._normalize(x + self._linear(update, f"{name}.dense"), name)

    def _linear(self, x: Array, name: str) -> Array:
        flat = x.reshape(-1, x.shape[-1]) @ self._weights[f"{name}.weight"].T
        result: Array = flat.reshape(*x.shape[:-1], -1) + self._weights[f"{name}.bias"]
        return result

    def _normalize(self, x: Array, name: str) -> Array:
        spread = np.sqrt(x.var(axis=-1, keepdims=True) + self._config["layer_norm_eps"])
        scale, shift = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        result: Array = (x - x.mean(axis=-1, keepdims=True)) / spread * scale + shift
        return result


def softmax(x: Array) -> Array:
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    result: Array = powers / powers.sum(axis=-1, keepdims=True)
    return result


def _gelu(x: Array) -> Array:
    """The tanh form, since numpy has no erf."""
    result: Array = 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return result
