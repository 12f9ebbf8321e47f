"""The command line: a flag for each setting that has a description."""

from __future__ import annotations

import argparse
from pathlib import Path

from pydantic import ValidationError

from .settings import FILE_NAME, ModelSettings, ServerSettings, SettingsError, first_fault, read_settings


def parse_command_line() -> ServerSettings:
    parser = argparse.ArgumentParser(
        "irrun-serve", description="Serves a folder of models over the Open Inference Protocol.", allow_abbrev=False
    )
    parser.add_argument("folder", type=Path, help="holds NAME.bin, NAME.onnx, an export in NAME/ and so on")
    for title, kind in ("the server", ServerSettings), (f"each model, unless {FILE_NAME} differs", ModelSettings):
        group = parser.add_argument_group(title)
        for name, field in kind.model_fields.items():
            if field.description:
                flag, text = "--" + name.replace("_", "-"), f"{field.description} (default: {field.default})"
                group.add_argument(flag, type=field.annotation, default=field.default, help=text)
    given = vars(parser.parse_args())
    if not given["folder"].is_dir():
        parser.error(f"{given['folder']} is not a folder")
    try:
        defaults = ModelSettings(**{name: given.pop(name) for name in ModelSettings.model_fields if name in given})
        settings = ServerSettings(defaults=defaults, **given)
        read_settings(settings.folder, defaults)
    except ValidationError as error:
        parser.error(first_fault(error))
    except SettingsError as error:
        parser.exit(1, f"{parser.prog}: error: {error}\n")
    return settings
