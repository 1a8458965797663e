dnl SPDX-License-Identifier: BSD-3-Clause

dnl TRI_TRY_CFLAG(flag): adds the flag to TRI_CFLAGS if the compiler takes it.
AC_DEFUN([TRI_TRY_CFLAG], [
    tri_saved_cflags=$CFLAGS
    CFLAGS="$CFLAGS -Werror $1"
    AC_MSG_CHECKING([whether $CC accepts $1])
    AC_COMPILE_IFELSE([AC_LANG_SOURCE([int tri_probe;])],
        [AC_MSG_RESULT([yes]); TRI_CFLAGS="$TRI_CFLAGS $1"], [AC_MSG_RESULT([no])])
    CFLAGS=$tri_saved_cflags
])

AC_DEFUN([TRI_CHECK_COMPILER], [
    TRI_CFLAGS="-std=gnu11 -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes"
    TRI_CFLAGS="$TRI_CFLAGS -fvisibility=hidden -pthread"
    dnl OPAL's free lists use a 16-byte compare-and-swap.
    TRI_TRY_CFLAG([-mcx16])
    TRI_TRY_CFLAG([-fno-plt])
    TRI_TRY_CFLAG([-fno-semantic-interposition])
    dnl Tables leave trailing fields zero, and messages are cut to fit, on purpose.
    TRI_TRY_CFLAG([-Wno-missing-field-initializers])
    TRI_TRY_CFLAG([-Wno-format-truncation])

    AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make compiler warnings errors])])
    AS_IF([test "$enable_werror" = yes], [TRI_WERROR=-Werror])
    AC_ARG_ENABLE([debug], [AS_HELP_STRING([--enable-debug], [check invariants at run time])])
    AS_IF([test "$enable_debug" = yes], [TRI_CFLAGS="$TRI_CFLAGS -DTRI_DEBUG=1"])
    AC_SUBST([TRI_CFLAGS])
    AC_SUBST([TRI_WERROR])

    tri_saved_libs=$LIBS
    AC_SEARCH_LIBS([dlopen], [dl])
    AC_SUBST([DL_LIBS], [$LIBS])
    LIBS=$tri_saved_libs
])
