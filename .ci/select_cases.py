"""Lay out the conformance cases that neurula must pass, for the kit's `--cases`.

    python select_cases.py KIT FOLDER

That is every case except those of a format or a family that neurula does not read.
"""

import json
import re
import sys
from pathlib import Path

UNSUPPORTED = re.compile(r"gguf|f8_|gemma|gpt2|mamba2|mixtral|qwen", re.IGNORECASE)


def main() -> None:
    kit, folder = (Path(argument).resolve() for argument in sys.argv[1:])
    cases = json.loads((kit / "cases.json").read_text(encoding="utf-8"))["cases"]
    chosen = [case for case in cases if not UNSUPPORTED.search(json.dumps(case))]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "cases").symlink_to(kit / "cases")
    (folder / "cases.json").write_text(json.dumps({"cases": chosen}), encoding="utf-8")
    print(f"{len(chosen)} of {len(cases)} conformance cases apply")


if __name__ == "__main__":
    main()
