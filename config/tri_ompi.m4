dnl SPDX-License-Identifier: BSD-3-Clause

AC_DEFUN([TRI_FIND_OMPI], [
    AC_ARG_WITH([ompi], [AS_HELP_STRING([--with-ompi=DIR],
        [build for the Open MPI installed in DIR (default: the one whose mpicc is on PATH)])])
    AS_CASE([$with_ompi],
        [""|yes], [tri_ompi_path=$PATH],
        [no], [AC_MSG_ERROR([Trident is a set of Open MPI plug-ins and cannot be built without it])],
        [tri_ompi_path=$with_ompi/bin])
    AC_PATH_PROGS([MPICC], [mpicc], [], [$tri_ompi_path])
    AS_IF([test -z "$MPICC" || ! "$MPICC" --showme:version >/dev/null 2>&1],
        [AC_MSG_ERROR([Open MPI's mpicc is not in $tri_ompi_path. Install Open MPI's development package (libopenmpi-dev on Debian), or give --with-ompi=DIR])])
    tri_ompi_bindir=$(AS_DIRNAME(["$MPICC"]))
    AC_PATH_PROG([OMPI_INFO], [ompi_info], [], [$tri_ompi_bindir])
    AC_PATH_PROG([MPIRUN], [mpirun], [], [$tri_ompi_bindir])
    AS_IF([test -z "$OMPI_INFO" || test -z "$MPIRUN"],
        [AC_MSG_ERROR([ompi_info and mpirun are not beside $MPICC. Install Open MPI's programs (openmpi-bin on Debian)])])

    AC_MSG_CHECKING([the version of Open MPI])
    OMPI_VERSION=$("$MPICC" --showme:version 2>&1 | $SED -n 's/.*Open MPI \(@<:@0-9.@:>@*\).*/\1/p')
    AC_MSG_RESULT([$OMPI_VERSION])
    AS_CASE([$OMPI_VERSION], [@<:@0-3@:>@.*|4.0.*|""],
        [AC_MSG_ERROR([Trident needs Open MPI 4.1 or later])],
        [4.1.*|5.0.*|6.0.*], [],
        [AC_MSG_WARN([Trident is tested with Open MPI 4.1, 5.0 and 6.0; run "make check"])])
    AC_SUBST([OMPI_VERSION])
])

dnl 5.0's headers include PMIx's, and its modex macros call PMIx directly.
AC_DEFUN([TRI_FIND_PMIX], [
    AS_IF([test -f "$tri_ompi_incdir/pmix.h"], [PMIX_LIBS=-lpmix],
        [PKG_CHECK_MODULES([PMIX], [pmix], [],
            [AC_MSG_ERROR([PMIx's headers are missing. Install libpmix-dev, or set PKG_CONFIG_PATH to find the PMIx that Open MPI uses])])])
    tri_pmix_libdir=$($PKG_CONFIG --variable=libdir pmix 2>/dev/null)
    AS_IF([test -f "$tri_ompi_incdir/pmix.h"], [tri_pmix_libdir=$tri_ompi_libdir])
    PMIX_PLUGIN_DIR=$tri_pmix_libdir/pmix
    OMPI_CPPFLAGS="$OMPI_CPPFLAGS $(echo " $PMIX_CFLAGS" | $SED 's/ -I/ -isystem /g')"
    OPAL_LIBS="$OPAL_LIBS $PMIX_LIBS"
])

dnl Sets tri_header_dirs, under each of which the names that start with "opal/" may be found.
AC_DEFUN([TRI_FIND_HEADERS], [
    AC_ARG_WITH([ompi-source], [AS_HELP_STRING([--with-ompi-source=PATH],
        [take Open MPI's internal headers from its release's tarball or source tree, or from the
         tree that it was built in])])
    AS_CASE([$with_ompi_source], [""|no],
        [tri_header_dirs=$tri_ompi_incdir/openmpi
         AS_IF([test ! -f "$tri_header_dirs/opal/mca/btl/btl.h"],
             [AC_MSG_ERROR([this Open MPI was installed without its internal headers. Give --with-ompi-source=PATH with the tarball or source tree of release $OMPI_VERSION])])],
        [TRI_USE_SOURCE_TREE])
])

dnl The layout of OPAL's structures follows its configure options, so a bare tree is configured as
dnl the installed Open MPI was.
AC_DEFUN([TRI_USE_SOURCE_TREE], [
    tri_tree=$(cd "$with_ompi_source" 2>/dev/null && pwd)
    AS_IF([test ! -f "$tri_tree/opal/include/opal_config.h"],
        [AC_MSG_NOTICE([making Open MPI's internal headers, which takes some minutes])
         "$srcdir/contrib/ompi-headers" "$OMPI_INFO" "$with_ompi_source" ompi-headers ||
             AC_MSG_ERROR([--with-ompi-source is "$with_ompi_source", from which no headers could be made])
         tri_tree=$(pwd)/ompi-headers/build])
    tri_source=$($SED -n 's/^abs_top_srcdir = //p' "$tri_tree/Makefile")
    tri_version=$($SED -n -e 's/^major=//p' -e 's/^minor=//p' -e 's/^release=//p' "$tri_source/VERSION" | paste -sd .)
    AS_IF([test "$tri_version" != "$OMPI_VERSION"],
        [AC_MSG_ERROR([$tri_tree is Open MPI $tri_version, and $MPICC is $OMPI_VERSION. Give the tree of the same release, or choose the other with --with-ompi=DIR])])
    tri_header_dirs="$tri_tree $tri_tree/opal/include $tri_source $tri_source/opal/include"
    dnl From 6.0, OPAL's headers include one of the MPI layer's.
    tri_header_dirs="$tri_header_dirs $tri_tree/ompi/include $tri_source/ompi/include"
])

dnl Each of OPAL's classes records its size, so the library can tell whether the headers are its own.
AC_DEFUN([TRI_CHECK_LAYOUT], [
    AC_MSG_CHECKING([whether the headers agree with the installed library])
    LIBS="$LIBS ${tri_ompi_libdir:+-Wl,-rpath,$tri_ompi_libdir}"
    AC_RUN_IFELSE(
        [AC_LANG_SOURCE([[#undef PACKAGE_NAME
            #include "util/compat.h"
            #define AGREES(type) (OBJ_CLASS(type)->cls_sizeof == sizeof(type))
            int main(void)
            {
                return !(AGREES(opal_convertor_t) && AGREES(opal_free_list_t) && AGREES(opal_proc_t)
                         && AGREES(opal_mutex_t) && AGREES(mca_btl_base_descriptor_t));
            }]])],
        [AC_MSG_RESULT([yes])],
        [AC_MSG_RESULT([no])
         AC_MSG_ERROR([the headers were configured with other options than the installed Open MPI. Configure its source with those that ompi_info lists under "Configure command line", and give that tree to --with-ompi-source])],
        [AC_MSG_RESULT([unknown in a cross build])])
])

AC_DEFUN([TRI_CHECK_OMPI], [
    TRI_FIND_OMPI
    for tri_dir in $("$MPICC" --showme:incdirs); do
        AS_IF([test -f "$tri_dir/mpi.h"], [tri_ompi_incdir=$tri_dir])
    done
    for tri_dir in $("$MPICC" --showme:libdirs); do
        AS_IF([test -f "$tri_dir/libopen-pal.so"], [tri_ompi_libdir=$tri_dir])
    done
    TRI_FIND_HEADERS

    MPI_CPPFLAGS="-isystem $tri_ompi_incdir"
    MPI_LIBS=$("$MPICC" --showme:link)
    OMPI_CPPFLAGS=$MPI_CPPFLAGS
    for tri_dir in $tri_header_dirs; do
        OMPI_CPPFLAGS="$OMPI_CPPFLAGS -isystem $tri_dir"
    done
    OMPI_CPPFLAGS="$OMPI_CPPFLAGS -idirafter $(cd "$srcdir" && pwd)/common/btl/missing"
    OPAL_LIBS="${tri_ompi_libdir:+-L$tri_ompi_libdir} -lopen-pal"
    AS_CASE([$OMPI_VERSION], [4.*], [], [TRI_FIND_PMIX])

    dnl Open MPI 4.1 may have a libevent and a hwloc of its own, inside libopen-pal.
    tri_event_libs=-levent_core tri_hwloc_libs=-lhwloc
    for tri_part in event/libevent2022 hwloc/hwloc201; do
        "$OMPI_INFO" --parsable | grep "^mca:${tri_part%/*}:${tri_part#*/}:" >/dev/null || continue
        AS_CASE([$tri_part], [event/*], [tri_event_libs= tri_subdirs="libevent libevent/include"],
            [tri_hwloc_libs= tri_subdirs=hwloc/include])
        for tri_dir in $tri_header_dirs; do
            for tri_subdir in $tri_subdirs; do
                OMPI_CPPFLAGS="$OMPI_CPPFLAGS -isystem $tri_dir/opal/mca/$tri_part/$tri_subdir"
            done
        done
    done
    OPAL_LIBS="$OPAL_LIBS $tri_event_libs $tri_hwloc_libs"

    AC_MSG_CHECKING([whether a BTL compiles and links])
    tri_saved_cppflags=$CPPFLAGS tri_saved_cflags=$CFLAGS tri_saved_libs=$LIBS
    CPPFLAGS="$CPPFLAGS $OMPI_CPPFLAGS -I$srcdir/common"
    CFLAGS="$CFLAGS $TRI_CFLAGS"
    LIBS="$LIBS $OPAL_LIBS"
    AC_LINK_IFELSE(
        [AC_LANG_SOURCE([[#undef PACKAGE_NAME
            #include "util/compat.h"
            int main(void) { return tri_tag_has_handler(0); }]])],
        [AC_MSG_RESULT([yes])],
        [AC_MSG_RESULT([no])
         AC_MSG_ERROR([Open MPI's internal headers do not compile; see config.log. They need the development packages of libevent and hwloc (libevent-dev and libhwloc-dev on Debian)])])
    TRI_CHECK_LAYOUT
    CPPFLAGS=$tri_saved_cppflags CFLAGS=$tri_saved_cflags LIBS=$tri_saved_libs

    AC_SUBST([MPI_CPPFLAGS])
    AC_SUBST([MPI_LIBS])
    AC_SUBST([OMPI_CPPFLAGS])
    AC_SUBST([OPAL_LIBS])
    AC_SUBST([PMIX_PLUGIN_DIR])
])
