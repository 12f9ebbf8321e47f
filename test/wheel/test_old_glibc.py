"""The wheel on the oldest system that its tags promise: conda-forge's glibc 2.28 and Python 3.10.

Each program runs under a root that holds no other C library, so that its children have none to find either.
"""

import platform
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, call, load_arrays, succeeded

EXAMPLES = ROOT / "docs/examples"
OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]
SAYS_ITS_GLIBC = """
#include <gnu/libc-version.h>
#include <irc_pass.h>
#include <stdio.h>
static bool say(irc_module *module) { return fprintf(stderr, "irc has glibc %s\\n", gnu_get_libc_version()) > 0; }
IRC_PLUGIN(r) { irc_add_pass(r, "say", IRC_AFTER, "fuse", "", say); }
"""


@dataclass
class OldSystem:
    folder: Path

    def __post_init__(self):
        self.root, self.prefix = self.folder / "root", self.folder / "prefix"
        self.sysroot = self.prefix / f"{platform.machine()}-conda-linux-gnu/sysroot"
        self.python = self.prefix / "bin/python"

    def call(self, *command, shown=()):
        """It sees its own folder, the examples and `shown`, each where it is outside."""
        steps = []
        for path in self.folder, EXAMPLES, "/proc", "/dev", "/sys", *shown:
            steps += [["mkdir", "-p", f"{self.root}{path}"], ["mount", "--rbind", str(path), f"{self.root}{path}"]]
        steps.append(["unshare", f"--root={self.root}", f"--wd={self.folder}", *map(str, command)])
        own_folders = {"TMPDIR": str(self.folder), "IRRUN_CACHE": str(self.folder / "cache")}
        return call(*OWN_MOUNTS, "sh", "-c", " && ".join(map(shlex.join, steps)), env=own_folders)

    def output(self, *command, **options):
        return succeeded(self.call(*command, **options)).stdout.strip()

    def cc(self, *words):
        """This machine's compiler, with the old headers and libraries."""
        libraries = self.sysroot / "usr/lib64"
        old = f"--sysroot={self.sysroot}", f"-B{libraries}", f"-L{libraries}", f"-Wl,-rpath-link={self.sysroot}/lib64"
        succeeded(call("cc", *old, *words, cwd=self.folder))

    def flags_of(self, *words):
        search = {"PKG_CONFIG_PATH": self.output(self.python, "-m", "irrun", "--pkgconfigdir")}
        return shlex.split(succeeded(call("pkg-config", "--cflags", "--libs", *words, env=search)).stdout)


@pytest.fixture(scope="module")
def old(wheels, tmp_path_factory):
    if not shutil.which("micromamba"):
        pytest.skip("glibc 2.28 comes from conda-forge, and micromamba is not installed")
    if (trial := call(*OWN_MOUNTS, "true")).returncode:
        pytest.skip(f"a private root cannot be made: {trial.stderr}")
    old = OldSystem(tmp_path_factory.mktemp("old"))
    packages = f"sysroot_linux-{platform.machine().removeprefix('x86_')}=2.28", "python=3.10", "pip", "libstdcxx"
    channel = "--override-channels", "--channel=conda-forge"
    succeeded(call("micromamba", "create", "-qy", "--prefix", old.prefix, *channel, *packages))
    old.root.mkdir()
    for name in "lib", "lib64":
        (old.root / name).symlink_to(old.sysroot / "lib64")
    install = old.python, "-m", "pip", "install", "--no-compile"
    succeeded(call(*install, "numpy==1.23.0"))
    old.output(*install, "--no-index", wheels["irrun"], shown=[wheels["irrun"].parent])
    yield old
    shutil.rmtree(old.folder)


def test_every_process_there_has_the_old_glibc(old):
    script = "import os, sys, irrun; print(os.confstr('CS_GNU_LIBC_VERSION'), *sys.version_info[:2])"
    assert old.output(old.python, "-c", script) == "glibc 2.28 3 10"
    (old.folder / "say.c").write_text(SAYS_ITS_GLIBC)
    old.cc("-shared", "-fPIC", old.output(old.prefix / "bin/irc", "--cflags"), "say.c", "-o", "say.so")
    script = "import sys, irrun; irrun.compile(sys.argv[1], plugins=['say.so'])"
    assert "irc has glibc 2.28" in succeeded(old.call(old.python, "-c", script, EXAMPLES / "digits")).stderr


def test_a_program_for_this_machine_does_not_start_there(old):
    succeeded(call("cc", "-xc", "-", "-o", old.folder / "new", input="int main(void) {}"))
    assert "version `GLIBC_2.34' not found" in old.call(old.folder / "new").stderr


def test_the_recogniser_is_compiled_and_run(old, ocr_models):
    model = ocr_models[1]
    script = """if True:
        import sys, irrun, numpy
        model = irrun.compile(sys.argv[1])
        numpy.savez("python.npz", **model.run(numpy.load(sys.argv[2])))
        open("rec.bin", "wb").write(bytes(model))"""
    old.output(old.python, "-c", script, model, model / "feed0.npz", shown=[model])
    old.output(old.prefix / "bin/irrun", "rec.bin", "--feed", model / "feed0.npz", "-o", "command.npz", shown=[model])
    (expected,) = load_arrays(model / "want0.npz").values()
    for name in "python.npz", "command.npz":
        (output,) = load_arrays(old.folder / name).values()
        np.testing.assert_allclose(output, expected, atol=1e-3)


def test_c_programs_link_and_run(old):
    old.output(old.prefix / "bin/irc", EXAMPLES / "digits", "-o", "digits.bin")
    static = [word.replace("-lirrun", "-l:libirrun.a") for word in old.flags_of("--static", "irrun")]
    for flags in old.flags_of("irrun"), static:
        old.cc(EXAMPLES / "read_digit.c", *flags, "-o", "read_digit")
        assert old.output("./read_digit", "digits.bin") == "it reads 1"
    old.cc(EXAMPLES / "compile_in_memory.c", *old.flags_of("irc", "irrun"), "-o", "sums")
    assert old.output("./sums") == "the total is 6"
