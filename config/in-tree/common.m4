dnl SPDX-License-Identifier: BSD-3-Clause
dnl This is configure.m4 in Open MPI's opal/mca/common/trident.

m4_include([opal/mca/common/trident/tri_library.m4])

dnl The core needs no library, so it can always be part of libopen-pal. There the components share
dnl it, whichever of them are DSOs.
AC_DEFUN([MCA_opal_common_trident_COMPILE_MODE], [
    AC_MSG_CHECKING([for MCA component $2:$3 compile mode])
    $4=static
    AC_MSG_RESULT([$$4])
])

AC_DEFUN([MCA_opal_common_trident_CONFIG], [
    AC_CONFIG_FILES([opal/mca/common/trident/Makefile])
    AC_ARG_WITH([verbs], [AS_HELP_STRING([--with-verbs@<:@=DIR@:>@],
        [Build Trident's openib BTL, with rdma-core installed in DIR])])
    AS_CASE([$host_os], [linux*], [$1], [$2])
])

dnl TRI_IN_TREE_COMPONENT(name, option, check, action if found, action if not)
AC_DEFUN([TRI_IN_TREE_COMPONENT], [
    AC_CONFIG_FILES([opal/mca/btl/$1/Makefile])
    TRI_FIND_LIBRARY([$2], [$3])
    AS_CASE([" $MCA_opal_common_STATIC_COMPONENTS "], [*" trident "*], [],
        [tri_found=no tri_needs="common/trident is not being built"])
    AS_IF([test "$tri_found" = yes], [$4], [
        dnl The other two options speak for Open MPI's own components as well.
        AS_CASE([$2:$with_$2], [*:|*:no], [AC_MSG_NOTICE([no $1 BTL: $tri_needs])],
            [verbs:*], [AC_MSG_ERROR([--with-$2 was given, but $tri_needs])],
            [AC_MSG_WARN([no $1 BTL: $tri_needs])])
        $5
    ])
    AC_SUBST([btl_$1_CPPFLAGS], [$tri_cppflags])
    AC_SUBST([btl_$1_LIBS], [$tri_libs])
])
