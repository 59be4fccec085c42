package attack

import (
	"math"
	"math/bits"
	"slices"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/internal/testenv"
)

const (
	mixSlots   = 12
	openPeriod = 7
	openStart  = 2*toyStart + toyPeriod*mixSlots
)

// mixed is one column of MixColumns, written out.
func mixed(c [4]byte) [4]byte {
	two := [4]byte{aes.Double(c[0]), aes.Double(c[1]), aes.Double(c[2]), aes.Double(c[3])}
	return [4]byte{
		two[0] ^ two[1] ^ c[1] ^ c[2] ^ c[3], c[0] ^ two[1] ^ two[2] ^ c[2] ^ c[3],
		c[0] ^ c[1] ^ two[2] ^ two[3] ^ c[3], two[0] ^ c[0] ^ c[1] ^ c[2] ^ two[3],
	}
}

func mixLeaks(c [4]byte) [5]byte {
	return [5]byte{c[0], c[1], c[0] ^ c[1], c[1] ^ c[2], mixed(c)[0]}
}

func openLeaks(x, key byte) [4]byte { return [4]byte{x, key, x ^ key, aes.Sbox(x ^ key)} }

func sboxColumn(plaintext, key *aes.Block, column int) (c [4]byte) {
	for row := range c {
		from := aes.ShiftRowsSource(4*column + row)
		c[row] = aes.Sbox(plaintext[from] ^ key[from])
	}
	return c
}

// openLoop leaks 16 passes in their order.
func openLoop(put func(int, byte), pass func(i int) [4]byte) {
	for i := range 16 {
		at := openStart + openPeriod*i
		for range 3 {
			put(at, 0xFF)
		}
		for sample, value := range pass(i) {
			put(at+1+sample, value)
		}
	}
}

// hiddenMixColumns hides the first MixColumns among decoys, and leaves the key addition and the S-boxes after it in the open.
func hiddenMixColumns(noise float64) device {
	hidden := shuffledLoop(4, mixSlots/4, noise, func(e *encryption, index int, put func(int, byte)) {
		c := [4]byte{byte(e.random(256)), byte(e.random(256)), byte(e.random(256)), byte(e.random(256))}
		if index < 4 {
			c = sboxColumn(&e.plaintext, &e.key, index)
		}
		for sample, value := range mixLeaks(c) {
			put(1+sample, value)
		}
	})
	return device{openStart + 16*openPeriod + toyStart, noise, func(e *encryption, put func(int, byte)) {
		hidden.leak(e, put)
		next := aes.RoundKeys(e.key[:])[1]
		openLoop(put, func(i int) [4]byte { return openLeaks(mixed(sboxColumn(&e.plaintext, &e.key, i/4))[i%4], next[i]) })
	}}
}

// exactTrace has the true likelihoods of one column in a trace of hiddenMixColumns.
type exactTrace struct {
	slots [mixSlots][5][9]float32 // by sample and weight, against a decoy
	open  [4][256]table           // by row, MixColumns output and next key byte
}

func (e *exactTrace) fill(trace []int16, column int, noise float64) {
	densities := func(samples []int16) (byWeight [5][9]float32) {
		for sample, code := range samples {
			for w := range 9 {
				misfit := (float64(code-1000)/16 + float64(w)) / noise
				byWeight[sample][w] = float32(math.Exp(-misfit * misfit / 2))
			}
		}
		return byWeight
	}
	r := capture.Seed(1).Rand()
	for slot := range e.slots {
		e.slots[slot] = densities(trace[toyStart+toyPeriod*slot+1:][:5])
		var decoy float32
		for range 1000 {
			v := r.Uint32()
			decoy += density(&e.slots[slot], mixLeaks([4]byte{byte(v), byte(v >> 8), byte(v >> 16), byte(v >> 24)})) / 1000
		}
		kernel.Scale(e.slots[slot][0][:], e.slots[slot][0][:], 1/decoy)
	}
	for row := range e.open {
		d, mean := densities(trace[openStart+openPeriod*(4*column+row)+1:][:4]), float32(0)
		for x := range 256 {
			for key := range 256 {
				v := openLeaks(byte(x), byte(key))
				e.open[row][x][key] = d[0][bits.OnesCount8(v[0])] * d[1][bits.OnesCount8(v[1])] * d[2][bits.OnesCount8(v[2])] * d[3][bits.OnesCount8(v[3])]
				mean += e.open[row][x][key] / 65536
			}
		}
		for x := range 256 {
			for key, v := range &e.open[row][x] {
				e.open[row][x][key] = v/mean + 1e-3 // keeps products within a float32
			}
		}
	}
}

func density(byWeight *[5][9]float32, values [5]byte) float32 {
	p := float32(1)
	for sample, v := range values {
		p *= byWeight[sample][bits.OnesCount8(v)]
	}
	return p
}

// searchedCount tries all 65,536 guesses at a column's first two key bytes, each with all
// guesses at the next round key's four. It returns the traces from which the true one stays first.
func searchedCount(b *capture.Batch, column int, noise float64) int {
	traces := make([]exactTrace, b.Len())
	for i := range traces {
		traces[i].fill(b.Trace(i), column, noise)
	}
	ones := table(slices.Repeat([]float32{1}, 256))
	score := func(key *aes.Block, after []float64) {
		next, hidden := [4]table{ones, ones, ones, ones}, 1.0
		for i := range traces {
			c, sum := sboxColumn(new(b.Plaintext.Block(i)), key, column), float32(0)
			leaks := mixLeaks(c)
			for slot := range mixSlots {
				sum += density(&traces[i].slots[slot], leaks)
			}
			hidden *= float64(sum)
			after[i] = hidden
			for row, x := range mixed(c) {
				kernel.Multiply(next[row][:], next[row][:], traces[i].open[row][x][:])
				after[i] *= float64(kernel.Dot(next[row][:], ones[:]))
			}
		}
	}
	key, truth, rival, count := *testKey(), make([]float64, b.Len()), make([]float64, b.Len()), 1
	score(&key, truth)
	for guess := range 1 << 16 {
		key[aes.ShiftRowsSource(4*column)], key[aes.ShiftRowsSource(4*column+1)] = byte(guess), byte(guess>>8)
		score(&key, rival)
		for i := range rival {
			if rival[i] > truth[i] {
				count = max(count, i+2)
			}
		}
	}
	return count
}

func checkAgainstSearch(t *testing.T, noise float64, sets, size int) {
	t.Helper()
	req := hiddenMixColumns(noise).request(sets*size, 4000, 1, Columns)
	in, err := req.input(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	model, err := learnColumns(t.Context(), in, aes.Block(req.TrueKey))
	if err != nil {
		t.Fatal(err)
	}
	evidence, err := model.weigh(t.Context(), false, sets*size)
	if err != nil {
		t.Fatal(err)
	}
	var estimated, searched []int
	for set := range sets {
		count, counts := 1, rank.Grid(size, 16)
		for step, ratios := range (columnSearch{columnEvidence: evidence, given: 0b1100}).logRatios(set*size, counts) {
			if ratios[set%4] >= slackBits {
				count = counts[step] + 1
			}
		}
		estimated = append(estimated, count)
		searched = append(searched, searchedCount(req.Set.(*capture.Batch).Slice(set*size, (set+1)*size), set%4, noise))
	}
	t.Logf("noise %g, set by set:\nestimated %v\nsearched  %v", noise, estimated, searched)
	// The search is given the exact densities, and the estimate has to learn them.
	if e, s := rank.Median(estimated), rank.Median(searched); 8*e > 9*s || 3*e < 2*s || s > size {
		t.Errorf("estimated %d traces, and the search needs %d", e, s)
	}
}

func TestColumnsAgreesWithARealSearch(t *testing.T) {
	testenv.Slow(t)
	checkAgainstSearch(t, 1.5, 7, 8)
}

func TestColumnsAgreesWithARealSearchInMoreNoise(t *testing.T) {
	testenv.Slow(t)
	checkAgainstSearch(t, 2, 24, 12)
	checkAgainstSearch(t, 3, 24, 24)
}

func TestColumnsAttacksTheLastRound(t *testing.T) {
	d := device{openStart + 16*openPeriod + toyStart, 1, func(e *encryption, put func(int, byte)) {
		// Encrypt as far as the ninth round's S-boxes.
		keys, state := aes.RoundKeys(e.key[:]), e.plaintext
		for round := range 8 {
			before := state
			for column := range 4 {
				out := mixed(sboxColumn(&before, &keys[round], column))
				copy(state[4*column:], out[:])
			}
		}
		openLoop(put, func(i int) [4]byte { return [4]byte{state[i] ^ keys[8][i], aes.Sbox(state[i] ^ keys[8][i])} })
	}}
	r := run(t, d.request(200, 1000, 1, Slots, Columns))
	if o := r[1].Outcome; r[0].median() != never || r[1].median() > 20 || !strings.HasPrefix(o.Variant, "last round") {
		t.Errorf("slots needs %d traces, and columns %d", r[0].median(), r[1].median())
	}
}

func TestColumnsFindsNothingWithWrongLabelsOrAWrongKey(t *testing.T) {
	req := hiddenMixColumns(1).request(200, 1000, 2, Columns)
	if r := run(t, req)[0]; r.median() > 6 || !r.Outcome.Estimated || r.Outcome.Sets < rank.FewSets || r.Outcome.Floor.WholeKey < 1 {
		t.Errorf("with the right ones: %+v", r.Outcome)
	}
	mislabelled, wrongKey, nearKey, noKey := req, req, req, req
	mislabelled.Profile = withShuffledLabels(req.Profile.(*capture.Batch))
	wrongKey.TrueKey, nearKey.TrueKey, noKey.TrueKey = (&aes.Block{1, 2, 3})[:], testKey()[:], nil
	for column := range 4 {
		nearKey.TrueKey[4*column] ^= 1
	}
	for _, req := range []Request{mislabelled, wrongKey, nearKey} {
		if o := run(t, req)[0].Outcome; o.Disclosure != (rank.Disclosure{}) || o.EntropyBits < 127 {
			t.Errorf("found something: %+v", o)
		}
	}
	if _, err := Run(t.Context(), noKey); err == nil || !strings.Contains(err.Error(), "true key") {
		t.Errorf("without a key: %v", err)
	}
}

func TestColumnsJoinsWhereSlotsIsTheStrongest(t *testing.T) {
	req := hiddenMixColumns(1).request(100, 1000, 2, Slots)
	req.Thorough = true
	if best := rank.Best(Outcomes(run(t, req))); best.Attacker != Slots || best.Search == nil || best.Low >= best.Floor {
		t.Errorf("got %+v", best)
	}
}
