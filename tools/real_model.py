"""Serves a small model with llama.cpp, and takes the assistant example through a day's budget."""

import json
import struct
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

from harness import ROOT
from harness.bridge import Bridge, plugbridge
from harness.programs import Program, free_port

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (
    "The harbour froze in December. Ships waited for weeks. An icebreaker came in March, and trade resumed."
)


def download(name):
    return Path(hf_hub_download(MODEL, name))


def tensors():
    """Safetensors is a JSON header and raw data. numpy has no bfloat16, which is the top half of a
    float32.
    """
    data = download("model.safetensors").read_bytes()
    (length,) = struct.unpack_from("<Q", data)
    for name, facts in json.loads(data[8 : 8 + length]).items():
        if "shape" in facts:
            start, end = facts["data_offsets"]
            halves = np.frombuffer(data, np.uint16, (end - start) // 2, 8 + length + start)
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(facts["shape"])


def convert(path):
    """The publisher has no GGUF of this model, and llama.cpp's own converter needs PyTorch."""
    config, tokenizer, chat = (
        json.loads(download(f"{name}.json").read_text())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    writer, layers = gguf.GGUFWriter(path, "llama"), config["num_hidden_layers"]
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary, special = tokenizer["model"]["vocab"], {each["content"] for each in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens]
    )
    writer.add_token_merges(
        [each if isinstance(each, str) else " ".join(each) for each in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(chat["chat_template"])

    names, head = (
        gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers),
        config["hidden_size"] // config["num_attention_heads"],
    )
    for name, weights in tensors():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows of a head, where the original rotates its two halves.
            order = np.arange(len(weights)).reshape(-1, 2, head // 2).transpose(0, 2, 1).ravel()
            weights = weights[order]
        writer.add_tensor(
            names.get_name(name, [".weight"]), weights.astype(np.float16) if weights.ndim > 1 else weights
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main(folder):
    convert(folder / "model.gguf")
    port, example = free_port(), str(ROOT / "examples/assistant.toml")
    env = {"LLM_BASE_URL": f"http://127.0.0.1:{port}/v1", "LLM_TOKENS_A_DAY": "500"}
    command = [
        "llama-server",
        "--model",
        folder / "model.gguf",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--temp",
        "0",
    ]
    with Program(command) as server:
        server.line_with("listening on", within=120)
        with Bridge(folder, 'state.file = "spent.sqlite"', "stdio", env, [example]) as bridge:
            client = bridge.client()
            print("greet:", client.call("assistant__greet", name="Ada").value())
            for _ in range(10):
                call = client.call("assistant__summarize", text=TEXT)
                summary = call.value()
                print(f"summarize, in {len(call.progress())} chunks:", summary)
                if degraded := summary.startswith("(No budget"):
                    break
    print(plugbridge("usage", bridge.config, example, env=env).stdout)
    return not degraded or not 0 < bridge.spent("default")[0] <= 500


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder)))
