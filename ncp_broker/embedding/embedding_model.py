"""Tokenization and ONNX inference for the embedding model."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ncp_broker.embedding.model_files import TOKENIZER_FILE_NAME, WEIGHTS_FILE_NAME
from ncp_broker.embedding.vector_storage import QuantizedVectors, quantize_vector

ModelInputs = dict[str, NDArray[np.int64]]

_MAX_INPUT_TOKENS = 256


class EmbeddingModel:
    """A loaded model. It is thread-safe."""

    def __init__(self, model_directory: Path) -> None:
        # The official builds report usage to Microsoft unless this is set before they are imported.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        import tokenizers

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # more threads would busy-wait on the other cores for little gain
        options.enable_cpu_mem_arena = False
        self._session = onnxruntime.InferenceSession(
            model_directory / WEIGHTS_FILE_NAME, options, providers=["CPUExecutionProvider"]
        )
        self._tokenizer = tokenizers.Tokenizer.from_file(model_directory / TOKENIZER_FILE_NAME).compile()
        self._truncation = tokenizers.Truncation(_MAX_INPUT_TOKENS)

    def embed_text(self, text: str) -> QuantizedVectors:
        """Return the quantized embedding of the first `_MAX_INPUT_TOKENS` tokens of `text`."""
        return self.run_inference(self.tokenize_text(text))

    def tokenize_text(self, text: str) -> ModelInputs:
        """Return a batch of one. With quantized weights, a larger batch would affect each text's vector."""
        token_ids = np.array([self._tokenizer.encode(text, padding=None, truncation=self._truncation).ids], np.int64)
        return {
            "input_ids": token_ids,
            "attention_mask": np.ones_like(token_ids),
            "token_type_ids": np.zeros_like(token_ids),
        }

    def run_inference(self, inputs: ModelInputs) -> QuantizedVectors:
        """Return the normalized and quantized sum of the token embeddings."""
        (token_embeddings,) = self._session.run(None, inputs)[0]
        return quantize_vector(token_embeddings.sum(axis=0))
