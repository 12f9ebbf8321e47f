"""Link a fixed part of the corpus into a folder, for the corpus's `check --cases`.

Cases that count their own runs, as those with state do, are a part of their own, since other parts may be run with
--repeat. The rest make --parts parts, and "all" is every part.
"""

import argparse
import json
import zlib
from pathlib import Path

# These are valid programs of Paddle 2 and ONNX, and the cases want them refused for their format.
WRONG_CASES = {"refusals/legacy_program", "refusals/onnx_program"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", choices=[*"0123456789", "counted", "all"])
    parser.add_argument("--parts", type=int, default=20)
    args = parser.parse_args()

    for case in args.corpus.rglob("case.json"):
        name = case.parent.relative_to(args.corpus).as_posix()
        counted = any("repeat" in run for run in json.loads(case.read_text()).get("runs", []))
        part = "counted" if counted else str(zlib.crc32(name.encode()) % args.parts)
        if args.part in (part, "all") and name not in WRONG_CASES:
            (args.folder / name).mkdir(parents=True)
            for file in case.parent.iterdir():
                (args.folder / name / file.name).symlink_to(file.resolve())


if __name__ == "__main__":
    main()
