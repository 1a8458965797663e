# SPDX-License-Identifier: BSD-3-Clause
AC_PREREQ([2.69])
AC_INIT([trident], [0.1.0])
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
AM_CONDITIONAL([HAVE_PYTHON], [test "$PYTHON" != :])
AC_ARG_VAR([TESTFLAGS], [arguments for test/run under "make check" (default: --quick)])
: ${TESTFLAGS=--quick}

dnl Components name the core's headers as they would inside an Open MPI tree.
AC_CONFIG_COMMANDS([include], [
    mkdir -p include/opal/mca/common
    rm -f include/opal/mca/common/trident
    ln -s "$(cd "$srcdir" && pwd)/common" include/opal/mca/common/trident
])
AC_CONFIG_FILES([Makefile include/trident_transports.h:config/transports.h.in])
AC_OUTPUT
TRI_SUMMARY
