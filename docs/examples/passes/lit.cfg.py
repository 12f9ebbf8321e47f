# ruff: noqa: F821 (lit provides `config`)
# mypy: disable-error-code=name-defined
import os

import lit.formats

config.name = "passes"
config.suffixes = [".ir"]
config.test_format = lit.formats.ShTest(execute_external=True)
config.environment.update({name: os.environ[name] for name in ("IRC_PYTHON", "PYTHONPATH") if name in os.environ})
config.substitutions.append(("%python", os.environ.get("IRC_PYTHON", "python3")))
