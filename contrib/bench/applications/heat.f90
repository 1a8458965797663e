! SPDX-License-Identifier: BSD-3-Clause
! Coarray Fortran: heat spreads over a plate that is cut into strips. Each image puts its edge rows,
! which are strided, into its neighbours' halos.
program heat
  use iso_fortran_env, only: output_unit, real64
  implicit none
  integer, parameter :: rows = 48, columns = 48, steps = 250
  real(real64), allocatable :: plate(:, :)[:]
  real(real64) :: next(rows, columns), total
  integer :: me, step

  me = this_image()
  allocate (plate(0:rows + 1, 0:columns + 1)[*])
  plate = 0
  plate(:, 0) = 100 * me
  sync all
  if (me == 1) print '(a)', 'stepping'
  flush (output_unit)
  do step = 1, steps
    if (me > 1) plate(rows + 1, 1:columns)[me - 1] = plate(1, 1:columns)
    if (me < num_images()) plate(0, 1:columns)[me + 1] = plate(rows, 1:columns)
    sync all
    next = (plate(0:rows - 1, 1:columns) + plate(2:rows + 1, 1:columns) &
            + plate(1:rows, 0:columns - 1) + plate(1:rows, 2:columns + 1)) / 4
    plate(1:rows, 1:columns) = next
    sync all
  end do
  total = sum(plate(1:rows, 1:columns))
  call co_sum(total)
  if (me == 1) print '(a, es22.14)', 'result ', total
  flush (output_unit)
end program
