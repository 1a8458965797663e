# SPDX-License-Identifier: BSD-3-Clause
# contrib/make-rpm builds this, and defines:
#   trident_version  Trident's
#   ompi_prefix      where the Open MPI that the package serves is installed
#   ompi_package     the package that holds that Open MPI
#   ompi_series      its release series, such as 4.1; and ompi_next, the one after it
#   ompi_source      its tarball, if it lacks its internal headers
#   ucx_series       UCX's, if the uct component is to be built; and ucx_next

Name:           trident
Version:        %{trident_version}
Release:        1%{?dist}
Summary:        Verbs, UCT and libfabric transports for Open MPI
License:        BSD-3-Clause
Source0:        trident-%{version}.tar.gz
%{?ompi_source:Source1: %{ompi_source}}

BuildRequires:  gcc make pkgconfig python3 hwloc-devel libevent-devel libfabric-devel rdma-core-devel
BuildRequires:  %{ompi_package} >= %{ompi_series}
Requires:       %{ompi_package} >= %{ompi_series}, %{ompi_package} < %{ompi_next}
%if %{defined ucx_series}
BuildRequires:  ucx-devel
Requires:       ucx >= %{ucx_series}, ucx < %{ucx_next}
%endif

# Trident's libraries are private. Open MPI's are outside the system's search path, and its package
# does not offer them by their plain names.
%global __provides_exclude_from ^%{_libdir}/trident/.*$
%global __requires_exclude ^lib(mca_common_trident|mpi|open-pal|open-rte|open_mpi)\\.so.*$
# The tools find those libraries by their run paths.
%global __brp_check_rpaths %{nil}

%description
Three byte transfer layers (BTLs) that load into Open MPI as plug-ins: openib
for RoCE, iWARP and InfiniBand cards, uct for UCX's transports, and ofi for
libfabric. With them come tools that list, qualify and measure a fabric.

No job changes until %{_datadir}/trident/env.sh is sourced.

%prep
%setup -q

%build
%configure --with-ompi=%{ompi_prefix} %{?ompi_source:--with-ompi-source=%{SOURCE1}} \
    --with-verbs --with-ofi %{?ucx_series:--with-ucx} %{!?ucx_series:--without-ucx}
%make_build

%install
%make_install

%files
%license LICENSE
%doc README.md CHANGELOG.md docs
%{_bindir}/trident-*
%{_libdir}/trident
%{_datadir}/trident
%{_mandir}/man1/trident-*
