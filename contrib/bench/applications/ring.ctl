; Meep: a pulse in a ring resonator. The absorbing layers split the cell into chunks, so the ranks
; exchange several small messages in each time step.
(set! geometry-lattice (make lattice (size 7 7 no-size)))
(set! geometry (list (make cylinder (center 0 0) (height infinity) (radius 2) (material (make medium (index 3))))
                     (make cylinder (center 0 0) (height infinity) (radius 1.2) (material air))))
(set! sources (list (make source (src (make gaussian-src (frequency 0.2) (fwidth 0.2))) (component Ez) (center 1.6 0))))
(set! pml-layers (list (make pml (thickness 1))))
(set! resolution 8)
(init-fields)
(meep-fields-step fields)
(print "stepping\n")
(do ((step 0 (+ step 1))) ((= step 4000)) (meep-fields-step fields))
(for-each (lambda (point) (print "result " (real-part (get-field-point Ez point)) "\n"))
          (list (vector3 -1.6 0) (vector3 1.6 0) (vector3 0 1.6) (vector3 0 -1.6)))
