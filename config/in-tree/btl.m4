dnl SPDX-License-Identifier: BSD-3-Clause
dnl This is configure.m4 in Open MPI's opal/mca/btl/%NAME%. The transport's library.m4 follows it.

AC_DEFUN([MCA_opal_btl_%NAME%_CONFIG],
    [TRI_IN_TREE_COMPONENT([%NAME%], [%OPTION%], [%CHECK%], [$1], [$2])])
