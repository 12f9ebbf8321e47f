"""notices.py BUILD FOLDER: gathers the notices of all that a static build links in, from Debian's packages."""

from __future__ import annotations

import re
import shutil
import sys
from pathlib import Path

# Each component, and a package that has its notice. glibc gives the start files, and GCC libgcc and libstdc++.
IN_RUNTIME = {
    "gcc": "libgcc-12-dev",
    "glibc": "libc6-dev",
    "minizip": "libminizip-dev",
    "xxhash": "libxxhash-dev",
    "zlib": "zlib1g-dev",
}
IN_COMPILER = {
    "bison": "bison",
    "flex": "flex",
    "jansson": "libjansson-dev",
    "llvm": "llvm-19-dev",
    "protobuf-c": "libprotobuf-c-dev",
    "zstd": "libzstd-dev",
}
# Terms that those packages' notices leave out, and that head a source file. A relative path is in the build folder.
COMPILER_SOURCES = {
    "bison-skeleton": "ir/parser.c",
    "llvm-unicode": "/usr/include/llvm-19/llvm/Support/ConvertUTF.h",
    "llvm-xxhash": "/usr/include/llvm-19/llvm/Support/xxhash.h",
}


def _first_comments(source: Path) -> str:
    comments = re.match(r"(\s*/\*.*?\*/)+", source.read_text(encoding="utf-8"), re.DOTALL)
    if not comments:
        sys.exit(f"{source} does not start with its notice")
    return comments[0] + "\n"


def write_notices(build: Path, folder: Path, with_compiler: bool) -> None:
    packages = IN_RUNTIME | IN_COMPILER if with_compiler else IN_RUNTIME
    texts = {name: Path(f"/usr/share/doc/{package}/copyright").read_text("utf-8") for name, package in packages.items()}
    if with_compiler:
        texts |= {name: _first_comments(build / source) for name, source in COMPILER_SOURCES.items()}
    (folder / "common-licenses").mkdir(parents=True)
    for name, text in texts.items():
        (folder / f"{name}.txt").write_text(text, encoding="utf-8")
        # Debian's notices only point to the longer licences.
        for cited in re.findall(r"/usr/share/common-licenses/[\w.-]*\w", text):
            shutil.copy(cited, folder / "common-licenses")


if __name__ == "__main__":
    write_notices(Path(sys.argv[1]), Path(sys.argv[2]), with_compiler=True)
