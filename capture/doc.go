// Package capture is the ground floor: the traces that every other package
// passes around, the interfaces behind which instruments are swapped, and the
// loop that acquires traces through them.
package capture
