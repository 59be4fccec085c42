// Package analog turns the record of what a core did into what a scope sees.
//
// A Meter gives each CPU cycle a charge: a constant for its kind, plus a weighted sum of the bits
// that are set, and of those that change, on the core's paths. A Digitizer spreads the charges with a
// decay filter, samples them, adds noise and quantises. All of that is linear up to the ADC, so two
// shares of a secret leak at first order only where the Model takes the distance between them.
//
// The constants are fitted to recordings of an STM32F303 on a ChipWhisperer-Lite, and
// amplitudes are in steps of its 10-bit ADC. The package knows nothing of any cipher.
package analog

import (
	"math/rand/v2"

	"github.com/leakloop/leakloop/firmware/cortexm"
)

// Charge is what one CPU cycle draws beyond the average, in units of 1/128 of a step.
type Charge = int32

// A term's weight is in eighths of a step, and a bit's in sixteenths of the average bit.
const chargesPerStep = 8 * 16

// bitWeights are those of the eight bits of every byte of every path.
func bitWeights() [8]uint8 { return [...]uint8{14, 14, 17, 16, 17, 17, 17, 16} }

func pattern() [16]Charge {
	steps := [16]Charge{
		cortexm.Stall:      -122,
		cortexm.Refill:     148,
		cortexm.Hint:       -52,
		cortexm.Move:       13,
		cortexm.Logic:      -32,
		cortexm.Arithmetic: 33,
		cortexm.Shift:      68,
		cortexm.Multiply:   93,
		cortexm.Divide:     53,
		cortexm.Branch:     98,
		cortexm.Address:    -27,
		cortexm.Load:       -122,
		cortexm.Store:      -117,
	}
	for kind := range steps {
		steps[kind] *= chargesPerStep
	}
	return steps
}

// word is one of the values of a Cycle, in their order there.
type word int

const (
	wordA word = iota
	wordB
	wordShifted
	wordOld
	wordNew
	wordAddress
	wordData
	wordWord
	wordReplaced

	// A term may also count against these.
	nothing  // and so count the bits that are set
	lastTime // what it saw itself when it was last driven
)

type words [nothing + 1]uint32

func wordsOf(c *cortexm.Cycle) words {
	return words{c.A, c.B, c.Shifted, c.Old, c.New, c.Address, c.Data, c.Word, c.Replaced, 0}
}

// term counts, in each cycle that drives one of some paths, the bits in which a value differs from another.
type term struct {
	paths        cortexm.Paths
	except       cortexm.Paths // it counts nothing in a cycle that drives one of these too
	value, other word
	lag          int // the other value is that of so many cycles before
	weight       uint8
}

// compares returns the two values of a term in a cycle that drives it, and notes what it then holds.
func (t *term) compares(values, others *words, held *uint32, driven cortexm.Paths) (x, y uint32) {
	x, y = values[t.value], *held
	if t.other == lastTime {
		*held = x
	} else {
		y = others[t.other]
	}
	if driven&t.except != 0 {
		return 0, 0
	}
	return x, y
}

// bitsSet counts those of a value.
func bitsSet(paths cortexm.Paths, value word, weight uint8) term {
	return term{paths: paths, value: value, other: nothing, weight: weight}
}

// bitsChanged counts those in which a value differs from the last on its path.
func bitsChanged(paths cortexm.Paths, value word, weight uint8) term {
	return term{paths: paths, value: value, other: lastTime, weight: weight}
}

const longestLag = 2

// Model says how data shows in the power. With the zero Model, only the kind of a cycle does.
type Model struct{ terms []term }

// Fitted returns the model of the recordings.
func Fitted() Model { return Model{fitted(cortexm.LatchA, cortexm.LatchB)} }

// fitted lists the terms, given what drives the two latches. For the
// kernel's sake, no four from a multiple of four on may weigh more than 63 together.
func fitted(a, b cortexm.Paths) []term {
	// A real store sends its address a cycle before its data, and ours with it. The
	// recordings show a strong address bus, but little of that in a store's data cycle.
	loadAddress := bitsChanged(cortexm.AddressBus, wordAddress, 10)
	loadAddress.except = cortexm.StoreRemnant
	return []term{
		bitsSet(cortexm.DataBus, wordData, 19),
		bitsChanged(cortexm.DataBus, wordData, 8),
		bitsSet(cortexm.LoadRemnant|cortexm.StoreRemnant, wordWord, 2),
		bitsChanged(cortexm.LoadRemnant, wordWord, 7),
		bitsChanged(cortexm.StoreRemnant, wordWord, 4),
		bitsSet(cortexm.AddressBus, wordAddress, 1),
		bitsChanged(cortexm.AddressBus, wordAddress, 6),
		loadAddress,
		bitsSet(a, wordA, 1),
		bitsChanged(a, wordA, 7),
		bitsSet(b, wordB, 1),
		bitsChanged(b, wordB, 6),
		bitsSet(cortexm.Register, wordNew, 5),
		{paths: cortexm.Register, value: wordNew, other: wordOld, weight: 6},
	}
}

// hiddenCouplings is how many a harsh model draws.
const hiddenCouplings = 3

// Harsh adds to Fitted every other path that a Cortex-M is known to have, and some couplings drawn from a seed.
func Harsh(seed uint64) Model {
	terms := append(fitted(cortexm.LatchA|cortexm.EarlyA, cortexm.LatchB|cortexm.EarlyB),
		bitsChanged(cortexm.Shifter, wordShifted, 6),
		term{paths: cortexm.Memory, value: wordWord, other: wordReplaced, weight: 6},
	)
	// Each reaches back no further than longestLag, so that many inserted cycles part it.
	couplings := []term{
		{paths: cortexm.Register, value: wordNew, other: wordNew, lag: 1}, // one bus for all results
		{paths: cortexm.Register, value: wordNew, other: wordNew, lag: 2}, // two write-back registers, used in turn
		{paths: cortexm.LatchA, value: wordA, other: wordB, lag: 1},       // the register file's read ports cross
		{paths: cortexm.LatchB, value: wordB, other: wordA, lag: 1},
		{paths: cortexm.LatchA, value: wordA, other: wordNew, lag: 1}, // forwarding shows the last result first
		{paths: cortexm.LatchB, value: wordB, other: wordNew, lag: 1},
		{paths: cortexm.LatchA, value: wordA, other: wordA, lag: 2}, // a second latch further down the pipeline
		{paths: cortexm.LatchB, value: wordB, other: wordB, lag: 2},
	}
	random := rand.New(rand.NewPCG(seed, 0))
	for _, i := range random.Perm(len(couplings))[:hiddenCouplings] {
		couplings[i].weight = uint8(4 + random.IntN(5))
		terms = append(terms, couplings[i])
	}
	return Model{terms}
}
