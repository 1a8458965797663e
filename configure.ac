# SPDX-License-Identifier: BSD-3-Clause
AC_PREREQ([2.69])
AC_INIT([trident], [0.2.0])
AC_CONFIG_SRCDIR([common/transport.h])
AC_CONFIG_AUX_DIR([config/aux])
AC_CONFIG_MACRO_DIR([config])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects no-define nostdinc tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
AC_PROG_LN_S
AC_PROG_SED
AC_CANONICAL_HOST
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

TRI_CHECK_COMPILER
TRI_CHECK_OMPI
TRI_COMPONENT_PREFIX

dnl One line for each folder btl_NAME. The tools list the transports in this order.
TRI_COMPONENT([openib], [verbs], [rdma-core], [TRI_CHECK_VERBS])
TRI_COMPONENT([uct], [ucx], [UCX], [TRI_CHECK_UCX])
TRI_COMPONENT([ofi], [ofi], [libfabric], [TRI_CHECK_OFI])
TRI_FINISH_COMPONENTS

dnl The comparison tool and the test runner are Python; nothing else needs it.
AM_PATH_PYTHON([3.9], [], [:])
AM_CONDITIONAL([TRI_HAVE_PYTHON], [test "$PYTHON" != :])
AC_ARG_VAR([TESTFLAGS], [arguments for test/run under "make check" (default: --quick)])
: ${TESTFLAGS=--quick}

dnl Components and tools name our headers as they would inside an Open MPI tree.
AC_CONFIG_COMMANDS([include], [
    rm -rf include/opal
    mkdir -p include/opal/mca/btl include/opal/mca/common
    tri_top=$(cd "$srcdir" && pwd)
    ln -s "$tri_top/common" include/opal/mca/common/trident
    for tri_dir in "$tri_top"/btl_*; do
        ln -s "$tri_dir" "include/opal/mca/btl/${tri_dir##*/btl_}"
    done
])
AC_CONFIG_FILES([Makefile include/trident_transports.h:config/transports.h.in])
AC_OUTPUT
TRI_SUMMARY
