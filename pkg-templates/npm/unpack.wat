;; Turns the packed engine back into bytes, in place: see xtask/npm/pack.mjs for the code.
;; The same loop in JavaScript, still cold, would add a millisecond to start-up.
(module
  ;; The table lies at address 0.
  (memory (import "host" "memory") 1)
  (func (export "unpack") (param $read i32) (param $end i32) (result i32)
    (local $write i32)
    (local $code i32)
    (local.set $write (local.get $read))
    (loop $next
      (local.set $code (i32.load8_u (local.get $read)))
      ;; A space or `!` picks the table's second or third page for the character after it.
      (if (i32.lt_u (local.get $code) (i32.const 34))
        (then
          (local.set $read (i32.add (local.get $read) (i32.const 1)))
          (local.set $code
            (i32.add
              (i32.mul (i32.sub (local.get $code) (i32.const 31)) (i32.const 128))
              (i32.load8_u (local.get $read))))))
      (i32.store8 (local.get $write) (i32.load8_u (local.get $code)))
      (local.set $write (i32.add (local.get $write) (i32.const 1)))
      (local.set $read (i32.add (local.get $read) (i32.const 1)))
      (br_if $next (i32.lt_u (local.get $read) (local.get $end))))
    (local.get $write)))
