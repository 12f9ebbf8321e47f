#!/usr/bin/env python3
"""Write irc_symbols.h, which gives all that the named headers declare a linker name that starts with irc_.

So the compiler's short names never meet those of a plugin, or of a program that uses libirc.
"""

import hashlib
import re
import sys
from pathlib import Path

texts = [Path(path).read_text(encoding="utf-8") for path in sys.argv[1:]]
print(f'#define IRC_HEADERS "{hashlib.sha256("".join(texts).encode()).hexdigest()}"')
print('#pragma GCC diagnostic ignored "-Wpragmas"')  # clang would remark on each local that has one of the names
own = "".join(text for text in texts if "#pragma once" in text)  # irc_pass.h has its names already
code, count = re.sub(r"//.*|#(.*\\\n)*.*|.*__start_.*|MUST_CHECK|PRINTF_LIKE|__attribute__", "", own), 1
while count:  # leaves the top level, with a mark for each body
    code, count = re.subn(r"\([^()]*\)|\[[^][]*\]|(\{[^{}]*\})", lambda found: "@;" if found[1] else "", code)
for declaration in code.split(";"):
    words = re.findall(r"\w+", declaration.split(",")[0])
    if len(words) > 1 and "@" not in declaration and not {"typedef", "static"} & set(words):
        for name in re.findall(r"(\w+)\s*(?:,|$)", declaration):
            print(f"#pragma redefine_extname {name} irc_internal_{name}")
