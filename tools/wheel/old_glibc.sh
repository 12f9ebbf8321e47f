#!/bin/sh
# old_glibc.sh FOLDER: makes what `cc -B FOLDER -L FOLDER` links with in place of the system's C library, so that the
# product runs on glibc 2.28 and a call of anything newer fails to link.
#
# Zig, which pip installs, can write any glibc's start file and its libraries with the symbols alone. It does so when it
# first links a program, and is used for nothing else.
set -eu
work=$(mktemp -d "$1.XXXXXX")
trap 'rm -rf "$work"' EXIT
made=$work/made
mkdir "$made"

echo 'int main(void) {}' >"$work/empty.c"
ZIG_GLOBAL_CACHE_DIR=$work ZIG_LOCAL_CACHE_DIR=$work \
    python -m ziglang cc -target "$(uname -m)-linux-gnu.2.28" -O2 -s -fPIE -pie "$work/empty.c" -o "$work/empty"
cp "$work"/o/*/Scrt1.o "$work"/o/*/libc_nonshared.a "$work"/o/*/lib*.so.* "$made"
for name in m dl pthread rt; do
    mv "$made/lib$name".so.* "$made/lib$name.so"
done

cc -O2 -Wall -Werror -D_GNU_SOURCE -fPIC -c "$(dirname "$0")/newer_glibc.c" -o "$work/newer_glibc.o"
ar rcs "$made/libnewer_glibc.a" "$work/newer_glibc.o"

# What is built for a later glibc expects libc to hold the other libraries too.
echo 'GROUP(libc.so.6 libc_nonshared.a libnewer_glibc.a AS_NEEDED(libdl.so libpthread.so librt.so libld.so.2))' >"$made/libc.so"
mv "$made" "$1"
