# SPDX-License-Identifier: BSD-3-Clause
ACLOCAL_AMFLAGS = -I config

# Autoconf's PACKAGE_* definitions would clash with Open MPI's.
DEFS =
AM_CPPFLAGS = -D_GNU_SOURCE -DTRI_VERSION='"$(PACKAGE_VERSION)"' -I$(top_builddir)/include $(OMPI_CPPFLAGS)
AM_CFLAGS = $(TRI_CFLAGS) $(TRI_WERROR)

# Open MPI loads the small files in plugindir, and they load the libraries above them.
plugindir = $(pkglibdir)/mca
pkglib_LTLIBRARIES = libmca_common_trident.la
noinst_LTLIBRARIES =
bin_PROGRAMS =
dist_bin_SCRIPTS =
dist_man_MANS =
check_PROGRAMS =
check_LTLIBRARIES =
EXTRA_DIST = CHANGELOG.md CONTRIBUTING.md LICENSE README.md autogen.sh docs common/btl/missing \
	common/btl/second_name.c config/in-tree contrib/make-rpm contrib/ompi-headers contrib/rpm contrib/spack \
	contrib/check contrib/check-layers contrib/debian contrib/env.sh.in contrib/guest contrib/in-tree contrib/lab \
	contrib/lib contrib/make-deb contrib/modulefile.in contrib/quickstart contrib/reference \
	.clang-format .clang-tidy
CLEANFILES = env.sh modulefiles/trident

LIBRARY_LDFLAGS = -avoid-version -no-undefined
# -Bsymbolic: the loader and the host may each have a symbol of the component's name.
COMPONENT_LDFLAGS = $(LIBRARY_LDFLAGS) -Wl,-Bsymbolic
LOADER_CPPFLAGS = $(AM_CPPFLAGS) -DTRI_IN_LOADER -DTRI_CORE_LIBRARY='"libmca_common_trident.so"'
# -rpath makes libtool build a shared object that it will not install.
LOADER_LDFLAGS = -module -avoid-version -no-undefined -rpath $(plugindir)

include common/sources.am
# Each library is made from an archive, which the tests link to reach what is not exported.
noinst_LTLIBRARIES += libcore.la
libcore_la_SOURCES = $(common_sources)
libmca_common_trident_la_SOURCES =
libmca_common_trident_la_LDFLAGS = $(LIBRARY_LDFLAGS) -Wl,-Bsymbolic-functions
libmca_common_trident_la_LIBADD = libcore.la $(OPAL_LIBS) $(DL_LIBS)

# Autoconf writes this from configure.ac's TRI_COMPONENT lines; see config/tri_component.m4.
include config/transports.am

# A loader's file name follows its component's name, which only configure knows. If that is the
# second name too, the first loader replaces the second.
install-data-local: $(noinst_LTLIBRARIES)
	$(MKDIR_P) "$(DESTDIR)$(plugindir)"
	for pair in $(TRI_COMPONENTS); do \
	    $(INSTALL) -m 644 ".libs/loader_tri$${pair%=*}.so" \
	        "$(DESTDIR)$(plugindir)/mca_btl_tri$${pair%=*}.so" && \
	    $(INSTALL) -m 644 ".libs/loader_$${pair%=*}.so" \
	        "$(DESTDIR)$(plugindir)/mca_btl_$${pair#*=}.so" || exit; \
	done

uninstall-local:
	for pair in $(TRI_COMPONENTS); do \
	    rm -f "$(DESTDIR)$(plugindir)/mca_btl_$${pair#*=}.so" \
	        "$(DESTDIR)$(plugindir)/mca_btl_tri$${pair%=*}.so"; \
	done
	rm -f "$(DESTDIR)$(pkglibdir)"/libmca_common_trident.so "$(DESTDIR)$(pkglibdir)"/libtrident_*.so

install-exec-hook:
	rm -f "$(DESTDIR)$(pkglibdir)"/libmca_common_trident.la "$(DESTDIR)$(pkglibdir)"/libtrident_*.la

fill_in = $(SED) -e 's|@bindir[@]|$(bindir)|g' -e 's|@plugindir[@]|$(plugindir)|g' \
	-e 's|@PMIX_PLUGIN_DIR[@]|$(PMIX_PLUGIN_DIR)|g' -e 's|@TRI_COMPONENTS[@]|$(TRI_COMPONENTS)|g'

nobase_pkgdata_DATA = env.sh modulefiles/trident
env.sh: contrib/env.sh.in Makefile
	$(AM_V_GEN)$(fill_in) $(srcdir)/contrib/env.sh.in >$@
modulefiles/trident: contrib/modulefile.in Makefile
	$(AM_V_GEN)$(MKDIR_P) modulefiles && $(fill_in) $(srcdir)/contrib/modulefile.in >$@

# The whole suite has its own runs; this shows that the tarball has all that it needs.
AM_DISTCHECK_CONFIGURE_FLAGS = TESTFLAGS='^install/ ^info/ ^mpi/.*/alignment'

dist-hook:
	find "$(distdir)" -name __pycache__ -prune -exec rm -rf {} +

distclean-local:
	rm -rf include linked ompi-headers

# The path is relative, so that a staged or moved installation runs its own libraries.
TOOL_RPATH = -Wl,-rpath,'$$ORIGIN'/"$$(realpath -ms --relative-to='$(bindir)' '$(pkglibdir)')"
CORE_LIBS = libmca_common_trident.la $(OPAL_LIBS)

include contrib/bench/local.am
include contrib/bench/developers.am
include contrib/toolkit/local.am
include contrib/fabric/local.am
include contrib/info/local.am
include contrib/matrix/local.am
include test/local.am
include test/cards/local.am
include test/fuzz/local.am
include test/strangers/local.am
include test/loading/local.am
include test/outages/local.am
include test/paths/local.am
include test/verbs/local.am
include config/coverage.am
include config/tidy.am
