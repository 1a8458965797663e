# SPDX-License-Identifier: BSD-3-Clause
# shellcheck shell=bash
# A root file system of another Debian release, for its Open MPI. It is kept between runs.

root_cache=${TRIDENT_CACHE:-/var/cache/trident}

debian_mirror() {
    # shellcheck disable=SC2016
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1
}

# fetch_open_mpi DIRECTORY [APT-OPTION]...: gets this release's source package into DIRECTORY/apt.
fetch_open_mpi() {
    local apt=$1/apt suite
    local options=(-o "Dir::Etc::SourceList=$apt/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt" -o "APT::Sandbox::User=$(id -un)")

    suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    [[ $(</etc/debian_version) != */sid ]] || suite=sid
    [[ -n $(debian_mirror) ]] || refresh_package_lists
    mkdir -p "$apt/lists/partial"
    echo "deb-src $(debian_mirror) $suite main" >"$apt/sources.list"
    logged "$apt/update.log" apt-get "${options[@]}" update
    (cd "$apt" && logged "$apt/source.log" apt-get "${options[@]}" "${@:2}" source openmpi)
}

# make_root SUITE PACKAGE...: sets $root. A package may be for Arm, as in libc6-dev:arm64.
make_root() {
    local suite=$1 packages mirror validity options=(--variant=apt)
    shift
    packages=$(IFS=, && echo "$*")
    root=$root_cache/$suite-$(cksum <<<"$packages" | cut -d ' ' -f 1)
    [[ -d $root ]] && return

    [[ $packages != *:arm64* ]] || options+=("--architectures=$(dpkg --print-architecture),arm64")
    # Unstable's index expires within a week, so the host's policy on that matters.
    validity=$(apt-config dump Acquire::Check-Valid-Until)
    [[ -z $validity ]] || options+=("--aptopt=$validity")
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
        mmdebstrap "${options[@]}" --include="$packages" "$suite" "$root.$$" "$mirror" &&
        as_root mv -T "$root.$$" "$root"
}

# in_root COMMAND...: runs it in $root as root, with the sources and the cache at their own paths.
in_root() {
    enter_root --mount "$@"
}

# in_root_with_arm COMMAND...: the same, and QEMU runs Arm programs. From Linux 6.7, a user namespace
# can have binary formats of its own, so the host's stay as they are.
in_root_with_arm() {
    enter_root -rm sh -ec '
        mount -t binfmt_misc binfmt_misc /proc/sys/fs/binfmt_misc
        cat /usr/share/qemu/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
        exec "$@"' sh "$@"
}

# enter_root UNSHARE-OPTION COMMAND...
enter_root() {
    local namespaces=$1
    shift
    # shellcheck disable=SC2016
    as_root unshare "$namespaces" sh -ec '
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
