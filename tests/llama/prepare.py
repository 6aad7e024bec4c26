# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf", "huggingface-hub", "numpy", "safetensors"]
# ///
"""Puts llama-server, Ollama and a small model in a folder: `uv run tests/llama/prepare.py FOLDER`.

It needs micromamba, unless both servers are on the PATH.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import safetensors
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


def main(folder: Path) -> None:
    for program, package in (("llama-server", "llama.cpp"), ("ollama", "ollama")):
        if not (shutil.which(program) or (folder / program / "bin" / program).exists()):
            create = ["micromamba", "create", "--yes", "--quiet", "--prefix", folder / program]
            subprocess.run([*create, "--channel", "conda-forge", f"{package}=*=cpu*"], check=True)
    if not (folder / "model.gguf").exists():
        for name in FILES:
            hf_hub_download(MODEL, name, local_dir=folder / "source")
        convert(folder / "source", folder / "model.part")
        (folder / "model.part").rename(folder / "model.gguf")
        shutil.rmtree(folder / "source")
    print(f"Now run: TEST_LLAMA_DIR={folder} uv run pytest tests/llama")


def convert(source: Path, target: Path) -> None:
    config = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_name(MODEL)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    add_vocabulary(writer, source)
    add_weights(writer, source, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_vocabulary(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)


def add_weights(writer: gguf.GGUFWriter, source: Path, config: dict) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in sorted(safetensors.deserialize((source / "model.safetensors").read_bytes())):
        # bfloat16 is the upper half of a float32.
        halves = np.frombuffer(tensor["data"], np.uint16)
        weights = (halves.astype(np.uint32) << 16).view(np.float32).reshape(tensor["shape"])
        if heads := rotated.get(name.split(".")[-2]):
            # Transformers pairs a head's two halves for rotation; llama.cpp pairs neighbours.
            weights = weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(names.get_name(name, [".weight"]), weights)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
