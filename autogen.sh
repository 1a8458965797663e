#!/bin/sh
# SPDX-License-Identifier: BSD-3-Clause
# Makes ./configure in a clone. A release tarball already has it.
set -e
cd "$(dirname "$0")"
for tool in autoreconf automake libtoolize pkg-config; do
    if ! command -v "$tool" >/dev/null; then
        echo "autogen.sh: $tool is missing; install autoconf, automake, libtool and pkg-config" >&2
        exit 1
    fi
done
exec autoreconf --install --force
