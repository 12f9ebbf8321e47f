#!/bin/sh
# irc-embed NAME FILE [CLANG OPTION...]
# Prints a C file that defines `const Embedded NAME[]`. A C file is a host template, which becomes LLVM bitcode for each
# architecture and number of lanes. Any other file is taken as it is.
set -eu
name=$1 file=$2 bytes=$(mktemp)
shift 2
trap 'rm -f "$bytes"' EXIT
targets=text entries=
[ "${file##*.}" != c ] || targets="x86_64-4 x86_64-8 x86_64-16 aarch64-4"
echo '#include "kernels/embedded.h"'
for target in $targets; do
    # It is left unoptimised until its constants are bound. All is inlined, so the ABI of a vector does not matter.
    [ $target = text ] && cp "$file" "$bytes" ||
        "${CLANG:-clang-19}" --target="${target%-*}-unknown-linux-gnu" -DLANES="${target#*-}" -DIRC_TEMPLATE -std=gnu11 \
            -Wno-psabi -ffreestanding -fno-stack-protector -fno-asynchronous-unwind-tables -fomit-frame-pointer -O2 \
            -Xclang -disable-llvm-passes -emit-llvm "$@" -c "$file" -o "$bytes"
    array=$(echo "$target" | tr - _)
    echo "_Alignas(8) static const unsigned char $array[] = {$(od -An -v -tu1 "$bytes" | sed 's/[0-9][0-9]*/&,/g')};"
    entries="$entries{\"$target\", $array, sizeof $array}, "
done
echo "const Embedded $name[] = {$entries};"
