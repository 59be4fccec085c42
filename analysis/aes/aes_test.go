package aes

import (
	"encoding/hex"
	"testing"

	"github.com/leakloop/leakloop/capture"
)

// An AES put together from this package's pieces must equal the standard library's.
func TestPiecesMakeAES(t *testing.T) {
	job := capture.Job{Scheme: capture.RandomKeys, Seed: 1}
	for n := range 200 {
		in := job.Input(n)
		keys := RoundKeys(in.Key)
		state := in.Plaintext
		for round := range 10 {
			var s capture.Block
			for i := range s {
				from := ShiftRowsSource(i)
				s[i] = Sbox(state[from] ^ keys[round][from])
			}
			state = s
			for i := 0; i < 16 && round < 9; i++ {
				row := func(r int) byte { return s[i&^3+(i+r)%4] }
				state[i] = Double(row(0)^row(1)) ^ row(1) ^ row(2) ^ row(3)
			}
		}
		for i := range state {
			state[i] ^= keys[10][i]
		}
		if state != capture.Encrypt(in.Key, in.Plaintext) {
			t.Fatalf("encryption %d differs from crypto/aes", n)
		}
		if KeyFromLastRound(keys[10]) != in.Key || InvSbox(Sbox(in.Key[0])) != in.Key[0] {
			t.Fatalf("encryption %d: an inverse does not undo its function", n)
		}
	}
}

func TestKeyScheduleOfFIPS197(t *testing.T) {
	key, _ := hex.DecodeString("2b7e151628aed2a6abf7158809cf4f3c")
	last := RoundKeys(capture.Block(key))[10]
	if got := hex.EncodeToString(last[:]); got != "d014f9a8c9ee2589e13f0cc8b6630ca6" {
		t.Errorf("round key 10 is %s", got)
	}
}
