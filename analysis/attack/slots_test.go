package attack

import (
	"math"
	"slices"
	"testing"

	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
)

const toyPeriod, toyStart = 6, 30

// shuffledLoop is a device whose one loop runs its passes in random order among
// decoys. Pass leaks into samples 1 to 4 of a slot, and index is past the passes in a decoy.
func shuffledLoop(passes, states int, noise float64, pass func(e *encryption, index int, put func(sample int, value byte))) device {
	return device{2*toyStart + toyPeriod*passes*states, noise, func(e *encryption, put func(int, byte)) {
		order := make([]int, passes*states)
		for i := range order {
			j := e.random(i + 1)
			order[i], order[j] = order[j], i
		}
		for slot, index := range order {
			at := toyStart + toyPeriod*slot
			put(at, 0xFF) // the pattern of the instructions
			put(at, 0xFF)
			pass(e, index, func(sample int, value byte) { put(at+sample, value) })
		}
	}}
}

// sboxPass leaks the S-box's input and output, and the pass's index if asked.
func sboxPass(address bool) func(*encryption, int, func(int, byte)) {
	return func(e *encryption, index int, put func(int, byte)) {
		x := byte(e.random(256))
		if index < 16 {
			x = e.plaintext[index] ^ e.key[index]
		}
		if address {
			put(1, byte(index))
		}
		put(2, x)
		put(3, aes.Sbox(x))
	}
}

// idealSlotsCount is the median count of an attacker who is given the device of sboxPass(false), and weighs slots by exact densities.
func idealSlotsCount(b *capture.Batch, slots, size int, noise float64) int {
	var counts []int
	for first := 0; first+size <= b.Len(); first += size {
		var s rank.Scores
		found := slices.Repeat([]int{never}, 16)
		for n := 1; n <= size; n++ {
			var ratio [256]float64
			for slot := range slots {
				at, total := b.Trace(first + n - 1)[toyStart+toyPeriod*slot:], 0.0
				var density [256]float64
				for x := range density {
					in, out := float64(at[2]-1000)/16+float64(weight(byte(x))), float64(at[3]-1000)/16+float64(weight(aes.Sbox(byte(x))))
					density[x] = math.Exp(-(in*in + out*out) / (2 * noise * noise))
					total += density[x]
				}
				for x := range ratio {
					ratio[x] += density[x] / total
				}
			}
			for i := range s {
				for guess := range s[i] {
					s[i][guess] += math.Log(ratio[b.Plaintext.Row(first + n - 1)[i]^byte(guess)])
				}
				if found[i] = min(found[i], n); s.Rank(i, testKey()[i]) > 0 {
					found[i] = never
				}
			}
		}
		counts = append(counts, found...)
	}
	return rank.Median(counts)
}

func TestSlotsComesCloseToTheIdealAttacker(t *testing.T) {
	req := shuffledLoop(16, 2, 0.5, sboxPass(false)).request(1000, 2000, 1, Slots)
	ideal, r := idealSlotsCount(req.Set.(*capture.Batch), 32, 250, 0.5), run(t, req)[0]
	if float64(r.median()) > 1.4*float64(ideal) || float64(r.median()) < 0.7*float64(ideal) || aes.Block(r.Key) != *testKey() {
		t.Errorf("slots needs %d traces, and the ideal attacker %d", r.median(), ideal)
	}
	withAddress := run(t, shuffledLoop(16, 2, 0.5, sboxPass(true)).request(500, 2000, 1, Slots))[0]
	if withAddress.median() > r.median()*2/3 {
		t.Errorf("%d traces when the address leaks, and %d when it does not", withAddress.median(), r.median())
	}
}

func TestSlotsAttacksMixColumnsAndTheLastRound(t *testing.T) {
	mixColumns := shuffledLoop(4, 4, 0.5, func(e *encryption, index int, put func(int, byte)) {
		var column [4]byte
		for row := range column {
			if column[row] = byte(e.random(256)); index < 4 {
				column[row] = e.sboxOut(aes.ShiftRowsSource(4*index + row))
			}
			put(1+row, column[row])
		}
		put(5, column[0]^column[1])
	})
	lastKeyAddition := shuffledLoop(16, 1, 0.3, func(e *encryption, index int, put func(int, byte)) {
		key := aes.RoundKeys(e.key[:])[10][index]
		put(1, key)
		put(2, e.ciphertext[index]^key)
		put(3, e.ciphertext[index])
	})
	for name, d := range map[string]device{"MixColumns": mixColumns, "last key addition": lastKeyAddition} {
		if r := run(t, d.request(500, 1500, 2, Slots))[0]; r.median() > 250 || aes.Block(r.Key) != *testKey() {
			t.Errorf("%s: %d traces", name, r.median())
		}
	}
}

func TestSlotsFailsWithoutALeakOrALoop(t *testing.T) {
	mislabelled := shuffledLoop(16, 1, 0.5, sboxPass(true)).request(200, 400, 3, Slots)
	mislabelled.Profile = withShuffledLabels(mislabelled.Profile.(*capture.Batch))
	flat := device{3, 0, func(*encryption, func(int, byte)) {}}.request(50, 50, 3, Slots)
	for _, req := range []Request{mislabelled, flat} {
		if r := run(t, req)[0]; r.median() != never {
			t.Errorf("found the key in %d traces", r.median())
		}
	}
}
