dnl SPDX-License-Identifier: BSD-3-Clause
dnl This is configure.m4 in Open MPI's ompi/mca/common/trident_tools.

dnl This is no component. But Open MPI builds a DSO's directory after libmpi, which the tools need.
AC_DEFUN([MCA_ompi_common_trident_tools_COMPILE_MODE], [
    AC_MSG_CHECKING([for MCA component $2:$3 compile mode])
    $4=dso
    dnl From 5.0, Open MPI takes that value for the name of a variable, and reads the mode from there.
    dso=dso
    AC_MSG_RESULT([$$4])
])

AC_DEFUN([MCA_ompi_common_trident_tools_CONFIG], [
    AC_CONFIG_FILES([ompi/mca/common/trident_tools/Makefile
                     ompi/mca/common/trident_tools/trident_transports.h])
    TRI_COMPONENTS=
    m4_foreach([tri_name], [%NAMES%], [
        tri_is_built=no
        AS_CASE([" $MCA_opal_btl_STATIC_COMPONENTS $MCA_opal_btl_DSO_COMPONENTS "], [*" tri_name "*],
            [tri_is_built=yes TRI_COMPONENTS="${TRI_COMPONENTS:+$TRI_COMPONENTS }tri_name=tri_name"])
        AM_CONDITIONAL(m4_toupper([BUILD_]tri_name), [test "$tri_is_built" = yes])
    ])
    AC_SUBST([TRI_COMPONENTS])
    AC_SUBST([TRI_TRANSPORT_COUNT], [m4_count(%NAMES%)])
    AC_SUBST([TRI_TRANSPORT_NAMES], ['"m4_join([", "], %NAMES%)"'])
    AC_SUBST([TRI_TRANSPORT_LIST], ['m4_join([, ], %NAMES%)'])
    AC_CHECK_PROG([tri_has_python], [python3], [yes], [no])
    AM_CONDITIONAL([TRI_HAVE_PYTHON], [test "$tri_has_python" = yes])
    AS_IF([test -n "$TRI_COMPONENTS"], [$1], [$2])
])
