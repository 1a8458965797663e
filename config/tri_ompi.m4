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
        [AC_MSG_ERROR([Trident needs Open MPI 4.1 or later])])
    OMPI_PLUGIN_DIR=$("$OMPI_INFO" --path pkglibdir --parsable | $SED -n 's/^path:pkglibdir://p')
    AC_SUBST([OMPI_VERSION])
    AC_SUBST([OMPI_PLUGIN_DIR])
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

AC_DEFUN([TRI_CHECK_OMPI], [
    TRI_FIND_OMPI
    for tri_dir in $("$MPICC" --showme:incdirs); do
        AS_IF([test -f "$tri_dir/mpi.h"], [tri_ompi_incdir=$tri_dir])
    done
    for tri_dir in $("$MPICC" --showme:libdirs); do
        AS_IF([test -f "$tri_dir/libopen-pal.so"], [tri_ompi_libdir=$tri_dir])
    done
    AS_IF([test ! -f "$tri_ompi_incdir/openmpi/opal/mca/btl/btl.h"],
        [AC_MSG_ERROR([this Open MPI was installed without its internal headers. Use a package that has them (libopenmpi-dev on Debian), or configure Open MPI with --with-devel-headers])])

    MPI_CPPFLAGS="-isystem $tri_ompi_incdir"
    MPI_LIBS=$("$MPICC" --showme:link)
    OMPI_CPPFLAGS="$MPI_CPPFLAGS -isystem $tri_ompi_incdir/openmpi"
    OMPI_CPPFLAGS="$OMPI_CPPFLAGS -idirafter $(cd "$srcdir" && pwd)/common/plugin/missing"
    OPAL_LIBS="${tri_ompi_libdir:+-L$tri_ompi_libdir} -lopen-pal"
    AS_CASE([$OMPI_VERSION], [4.*], [], [TRI_FIND_PMIX])

    dnl An Open MPI with its own libevent has it inside libopen-pal.
    AS_IF([test ! -d "$tri_ompi_incdir/openmpi/opal/mca/event/libevent2022/libevent"],
        [OPAL_LIBS="$OPAL_LIBS -levent_core"],
        [for tri_dir in event/libevent2022/libevent event/libevent2022/libevent/include \
                        hwloc/hwloc201/hwloc/include; do
             OMPI_CPPFLAGS="$OMPI_CPPFLAGS -isystem $tri_ompi_incdir/openmpi/opal/mca/$tri_dir"
         done])

    AC_MSG_CHECKING([whether a BTL compiles and links])
    tri_saved_cppflags=$CPPFLAGS tri_saved_cflags=$CFLAGS tri_saved_libs=$LIBS
    CPPFLAGS="$CPPFLAGS $OMPI_CPPFLAGS -I$srcdir/common"
    CFLAGS="$CFLAGS $TRI_CFLAGS"
    LIBS="$LIBS $OPAL_LIBS"
    AC_LINK_IFELSE(
        [AC_LANG_SOURCE([[#undef PACKAGE_NAME
            #include "compat/ompi.h"
            int main(void) { return tri_tag_has_handler(0); }]])],
        [AC_MSG_RESULT([yes])],
        [AC_MSG_RESULT([no])
         AC_MSG_ERROR([Open MPI's internal headers do not compile; see config.log. They need the development packages of libevent and hwloc (libevent-dev and libhwloc-dev on Debian)])])
    CPPFLAGS=$tri_saved_cppflags CFLAGS=$tri_saved_cflags LIBS=$tri_saved_libs

    AC_SUBST([MPI_CPPFLAGS])
    AC_SUBST([MPI_LIBS])
    AC_SUBST([OMPI_CPPFLAGS])
    AC_SUBST([OPAL_LIBS])
    AC_SUBST([PMIX_PLUGIN_DIR])
])
