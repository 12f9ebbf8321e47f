"""These run where the wheel is installed, with requirements.txt; .ci/run shows how. IRC_MODELS names the folder that
holds ocr_det_mobile and ocr_rec_mobile. Some take the wheels themselves from build/dist/."""

import os
from pathlib import Path

import pytest
from harness import BUILD, call

# A network with nothing but its own loopback, and processes that all end with the first.
ALONE = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
WITH_LOOPBACK = ["sh", "-c", 'ip link set lo up && mount --bind nsswitch.conf /etc/nsswitch.conf && exec "$@"', "sh"]


@pytest.fixture(scope="session", autouse=True)
def caches(tmp_path_factory):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of Ray's many processes would compile its imports
    os.environ["IRRUN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def wheels():
    """By the name of the distribution."""
    return {path.name.split("-")[0].replace("_", "-"): path for path in (BUILD / "dist").glob("*.whl")}


@pytest.fixture
def ocr_models():
    folders = [Path(os.environ.get("IRC_MODELS", ""), f"ocr_{name}_mobile").resolve() for name in ("det", "rec")]
    if not all(folder.is_dir() for folder in folders):
        pytest.skip("IRC_MODELS does not name a folder with the OCR models")
    return folders


@pytest.fixture
def isolated(tmp_path):
    """Like `call`, for programs of others that might reach for the network or write to the home folder."""
    (tmp_path / "nsswitch.conf").write_text("hosts: files\n")  # so that no name server is asked either
    if (trial := call(*ALONE, *WITH_LOOPBACK, "true", cwd=tmp_path)).returncode:
        pytest.skip(f"a private network cannot be made: {trial.stderr}")
    return lambda *command, env: call(
        *ALONE, *WITH_LOOPBACK, *command, cwd=tmp_path, env={"HOME": str(tmp_path), **env}
    )
