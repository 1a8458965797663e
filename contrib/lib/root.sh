# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# A root file system of another Debian release, for its Open MPI. It is kept between runs.

root_cache=${TRIDENT_CACHE:-/var/cache/trident}

debian_mirror() {
    # shellcheck disable=SC2016
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1
}

# make_root SUITE PACKAGE...: sets $root.
make_root() {
    local suite=$1 packages mirror
    shift
    packages=$(IFS=, && echo "$*")
    root=$root_cache/$suite-$(cksum <<<"$packages" | cut -d ' ' -f 1)
    [[ -d $root ]] && return

    [[ -n $(debian_mirror) ]] || refresh_package_lists
    mirror=$(debian_mirror)
    [[ -n $mirror ]] || {
        echo "apt lists no Debian mirror, so no $suite root can be made" >&2
        return 1
    }
    say "Making a Debian $suite root in $root"
    as_root mkdir -p "$root_cache"
    # Under another name until it is whole. Its mounts end with its mount namespace.
    # shellcheck disable=SC2154
    logged "$top/build/mmdebstrap.log" as_root unshare --mount \
        mmdebstrap --variant=apt --include="$packages" "$suite" "$root.$$" "$mirror" &&
        as_root mv -T "$root.$$" "$root"
}

# in_root COMMAND...: runs it in $root as root, with the sources and the cache at their own paths.
in_root() {
    # shellcheck disable=SC2016
    as_root unshare --mount sh -ec '
        root=$1 top=$2 cache=$3
        shift 3
        for directory in "$top" "$cache"; do
            mkdir -p "$root$directory"
            mount --bind "$directory" "$root$directory"
        done
        for directory in /proc /sys /dev; do mount --rbind "$directory" "$root$directory"; done
        exec chroot "$root" env -i -C "$top" PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8 \
            TRIDENT_CACHE="$cache" "$@"
    ' sh "$root" "$top" "$root_cache" "$@"
}
