"""Downloads a Hugging Face checkpoint into a folder, and tokenizes a text for train-llama.

The default text is The Devil's Dictionary, from apt's dict-devil. It needs huggingface_hub and
tokenizers, which come with transformers.
"""

import argparse
import array
import gzip
import sys
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

DEVILS_DICTIONARY = Path("/usr/share/dictd/devil.dict.dz")


def read_text(path: Path) -> str:
    if path == DEVILS_DICTIONARY and not path.exists():
        sys.exit(f"There is no {path}. Install dict-devil with apt, or give --text FILE.")
    opener = gzip.open if path.suffix in (".dz", ".gz") else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            text: str = file.read()
    except (OSError, EOFError, UnicodeError) as error:
        sys.exit(f"Cannot read {path} as UTF-8 text: {error}")
    # The dictionary is wrapped and indented for a terminal.
    return " ".join(text.split()) if path == DEVILS_DICTIONARY else text


def download(model: str, folder: Path) -> None:
    patterns = ["*.json", "*.jinja", "model*.safetensors"]
    try:
        snapshot_download(model, local_dir=folder, allow_patterns=patterns)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot download {model}: {error}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets the checkpoint and tokens.bin")
    parser.add_argument(
        "--model",
        help="the checkpoint to download; by default the one that the folder has, "
        "or else HuggingFaceTB/SmolLM2-135M-Instruct",
    )
    parser.add_argument("--text", type=Path, default=DEVILS_DICTIONARY, help="UTF-8, or gzip of it")
    args = parser.parse_args()

    text = read_text(args.text)
    if args.model or not any(args.folder.glob("*.safetensors")):
        download(args.model or "HuggingFaceTB/SmolLM2-135M-Instruct", args.folder)
    if not (args.folder / "tokenizer.json").is_file():
        sys.exit(f"{args.folder} has no tokenizer.json.")
    tokenizer = Tokenizer.from_file(str(args.folder / "tokenizer.json"))
    tokenizer.no_truncation()
    tokens = array.array("i", tokenizer.encode(text).ids)
    (args.folder / "tokens.bin").write_bytes(tokens)
    print(f"Wrote {len(tokens)} tokens. Next: train-llama --model {args.folder} --output tuned")


if __name__ == "__main__":
    main()
