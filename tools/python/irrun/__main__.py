"""python -m irrun: says where a C build finds the libraries that the wheel holds."""

import argparse

from ._programs import LIBRARIES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m irrun", description="Prints a folder of the installed wheel.")
    choice = parser.add_mutually_exclusive_group(required=True)
    for flag, folder, use in (
        ("--pkgconfigdir", "pkgconfig", "PKG_CONFIG_PATH"),
        ("--cmakedir", "cmake", "CMAKE_PREFIX_PATH"),
    ):
        choice.add_argument(flag, dest="folder", action="store_const", const=LIBRARIES / folder, help=f"for {use}")
    found = parser.parse_args().folder
    if not found.is_dir():
        parser.exit(1, f"{parser.prog}: error: only a wheel holds the libraries; for a build, run `meson install`\n")
    print(found)


if __name__ == "__main__":
    main()
