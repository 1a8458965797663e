# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# What the scripts in contrib share: packages, privileges and building.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
PATH=$PATH:/usr/sbin:/sbin

# shellcheck disable=SC2034
build_packages=(gcc libc6-dev make autoconf automake libtool pkgconf
    libopenmpi-dev openmpi-bin libevent-dev libhwloc-dev libpmix-dev libfabric-dev python3
    libibverbs-dev librdmacm-dev ibverbs-providers libucx-dev)
# shellcheck disable=SC2034
lab_packages=(qemu-system-x86 iproute2 hostname mount ibverbs-providers)

say() {
    printf '\n== %s\n' "$*"
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# sudo may ask for a password only where someone can type it.
can_be_root() {
    ((EUID == 0)) && return
    command -v sudo >/dev/null || return
    if [[ -t 0 ]]; then sudo -v; else sudo -n true 2>/dev/null; fi
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Runs a command with its output in a log, which is shown only if it fails.
logged() {
    local log=$1
    shift
    mkdir -p "${log%/*}"
    "$@" >"$log" 2>&1 && return
    tail -n 40 "$log" >&2
    printf '%s: "%s" failed; its output is in %s\n' "${0##*/}" "$*" "$log" >&2
    return 1
}

refresh_package_lists() {
    # One unreachable source need not matter; what follows fails if it does.
    as_root apt-get update >/dev/null 2>&1 || true
}

install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "Not a Debian system: make sure that its equivalents of these are installed: $*"
        return
    fi
    local package missing=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]} == 0)) && return

    can_be_root || die "these packages are missing, and installing them needs root or sudo: ${missing[*]}"
    say "Installing ${missing[*]}"
    refresh_package_lists
    logged "$top/build/apt.log" as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y --no-install-recommends "${missing[@]}" ||
        die "these packages are missing and could not be installed: ${missing[*]}"
}

generate_configure() {
    [[ ! -f $top/config.status ]] ||
        die "the source directory holds a build of its own; run \"make distclean\" there first"
    logged "$top/build/autogen.log" "$top/autogen.sh"
}

# build DIRECTORY TARGET [CONFIGURE-ARGUMENT]...
build() {
    local directory=$1 target=$2
    shift 2
    mkdir -p "$directory"
    (cd "$directory" && logged "$PWD/configure.out" "$top/configure" "$@") &&
        logged "$directory/make.out" make -C "$directory" -j "$(nproc)" "$target"
}
