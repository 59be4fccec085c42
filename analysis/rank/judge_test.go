package rank

import (
	"context"
	"encoding/json"
	"math"
	"sync/atomic"
	"testing"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
)

func testKey() []byte { return []byte("sixteen byte key") }

// walk is an attacker whose log-likelihoods are Gaussian: each trace gives the true key a lead of nats on average.
type walk struct {
	nats  float64
	head  float64 // a lead that it has from the start, and that never grows
	sums  Scores
	first bool
}

func (w *walk) Add(_ context.Context, from, to int) error {
	r, n := capture.Seed(from).Rand(), float64(to-from)
	for position, truth := range testKey() {
		for guess := range w.sums[position] {
			w.sums[position][guess] += math.Sqrt(n*max(w.nats, 1e-12)) * r.NormFloat64()
			if !w.first && guess%4 == int(truth)%4 {
				w.sums[position][guess] += w.head
			}
		}
		w.sums[position][truth] += n * w.nats
	}
	w.first = true
	return nil
}

func (w *walk) Score(into *Scores) { *into = w.sums }

func measure(t *testing.T, traces int, w walk) Outcome {
	t.Helper()
	j := Judge{Key: testKey(), Traces: traces}
	for position := range 16 {
		j.Bytes = append(j.Bytes, position)
	}
	o, guesses, err := j.Measure(t.Context(), "walk", []Variant{{Open: func() Scorer { return new(w) }}})
	if err != nil {
		t.Fatal(err)
	}
	if o.Disclosure.MedianByte != nil && guesses[0].Key != aes.Block(testKey()) {
		t.Errorf("guessed %q", guesses[0].Key)
	}
	return o
}

// The best of 255 Gaussians is 2.8 deviations out, so the truth is first half the time at n*nats = 2.8².
// To stay first takes a little longer.
func TestTenMillionTracesAreJudged(t *testing.T) {
	o := measure(t, 1e7, walk{nats: 1e-4})
	if n := *o.Disclosure.MedianByte; o.Traces != 1e7 || n < 78_000 || n > 125_000 || o.Falling {
		t.Errorf("%d of %d traces", n, o.Traces)
	}
	for _, p := range o.Ranks {
		if p.Traces > 70_000 && p.Traces < 88_000 && math.Abs(*p.SuccessRate-0.5) > 0.12 || p.GuessingEntropy != p.Mean+1 {
			t.Errorf("at %d traces the success rate is %.2f", p.Traces, *p.SuccessRate)
		}
	}
}

// counted notes how far any attack set of a scorer reaches.
type counted struct {
	walk
	reach *atomic.Int64
}

func (c *counted) Add(ctx context.Context, from, to int) error {
	for old := c.reach.Load(); old < int64(to) && !c.reach.CompareAndSwap(old, int64(to)); {
		old = c.reach.Load()
	}
	return c.walk.Add(ctx, from, to)
}

func TestOnlyAnAttackThatIsDecidedEndsEarly(t *testing.T) {
	const traces = 100_000
	for name, c := range map[string]struct {
		nats  [2]float64
		key   []byte
		whole [2]bool // whether each variant reads to the end
	}{
		"strong beside noise": {[2]float64{2, 0}, testKey(), [2]bool{false, false}},
		"weak beside noise":   {[2]float64{3e-4, 0}, testKey(), [2]bool{true, true}},
		"no true key":         {[2]float64{2, 0}, nil, [2]bool{true, true}},
		"a longer key":        {[2]float64{2, 0}, append(testKey(), testKey()...), [2]bool{false, true}},
	} {
		var reaches [2]atomic.Int64
		var variants []Variant
		for i, nats := range c.nats {
			variants = append(variants, Variant{Open: func() Scorer { return &counted{walk{nats: nats}, &reaches[i]} }})
		}
		j := Judge{Key: c.key, Traces: traces, Bytes: []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}}
		o, guesses, err := j.Measure(t.Context(), "walk", variants)
		if err != nil || guesses[0].Key != aes.Block(testKey()) || o.Traces != traces {
			t.Fatalf("%s: guessed %q from %d traces: %v", name, guesses[0].Key, o.Traces, err)
		}
		if whole := [2]bool{reaches[0].Load() == traces, reaches[1].Load() == traces}; whole != c.whole {
			t.Errorf("%s: read %d and %d traces", name, reaches[0].Load(), reaches[1].Load())
		}
	}
}

func TestOnlyProgressCountsAsFalling(t *testing.T) {
	for name, c := range map[string]struct {
		w       walk
		falling bool
	}{
		"noise":            {walk{}, false},
		"too few traces":   {walk{nats: 2.5e-3}, true},
		"the key's weight": {walk{head: 5}, false},
	} {
		if o := measure(t, 1000, c.w); o.Falling != c.falling || o.Recovered() || o.Floor.MedianByte != 500 {
			t.Errorf("%s: falling is %v at %.0f bits", name, o.Falling, o.EntropyBits)
		}
	}
}

func TestFormatOneOutcomesParse(t *testing.T) {
	var stored []Outcome
	text := `[{"attacker":"oracle","ranks":[{"traces":4,"mean":9}]},{"attacker":"cpa2"},{"attacker":"columns","estimated":true}]`
	if err := json.Unmarshal([]byte(text), &stored); err != nil {
		t.Fatal(err)
	}
	if o := stored[0]; !o.Bound || o.Order != 1 || o.Ranks[0].GuessingEntropy != 10 || stored[1].Order != 2 || !stored[2].Estimated {
		t.Errorf("got %+v", stored)
	}
}

// informed failed on 1000 traces, and estimates that it needs count.
func informed(count int) Outcome {
	o := outcome("informed", 0)
	r := Range{Traces: &count, Low: count / 2, High: new(2 * count)}
	o.Estimate = &Estimate{r, r}
	o.Information = &Information{Bits: 10 / float64(count), Low: 5 / float64(count), High: 20 / float64(count)}
	return o
}

func TestEstimatesCountOnlyWhereNothingWorks(t *testing.T) {
	falling := outcome("cpa", 0)
	falling.Falling = true
	baseline := outcome("informed", 2)
	baseline.Information = &Information{Bits: 5, Low: 4, High: 6}
	for name, c := range map[string]struct {
		panel              []Outcome
		gain               float64
		low                int
		estimated, atLeast bool
	}{
		"nobody succeeds":   {[]Outcome{outcome("cpa", 0), informed(1e6)}, 5e5, 5e5, true, false},
		"an attack works":   {[]Outcome{outcome("cpa", 300), informed(1e6)}, 150, 300, false, false},
		"another is close":  {[]Outcome{falling, informed(1e6)}, 500, 500, false, true},
		"a low estimate":    {[]Outcome{informed(400)}, 200, 200, true, false},
		"nothing estimated": {[]Outcome{outcome("cpa", 0), outcome("oracle", 5)}, 500, 500, false, true},
	} {
		for i := range c.panel {
			c.panel[i].Tally(1)
		}
		g, best := Compare([]Outcome{baseline}, c.panel, 1), Best(c.panel)
		if g.Ratio != c.gain || g.Estimated != c.estimated || g.AtLeast != c.atLeast {
			t.Errorf("%s: got %+v", name, g)
		}
		if best.Low != c.low || (best.Estimate != nil) != c.estimated || best.Floor > 500 {
			t.Errorf("%s: got %+v", name, best)
		}
	}
	f := Compare([]Outcome{baseline}, []Outcome{informed(1000)}, 1).Information
	if math.Round(f.Ratio) != 500 || math.Round(f.Low) != 200 || math.Round(*f.High) != 1200 {
		t.Errorf("the information gain is %+v", f)
	}
}

func TestAnEstimatedSearchLowersOnlyTheLowEnds(t *testing.T) {
	before, after := []Outcome{outcome("slots", 3)}, []Outcome{outcome("slots", 90), outcome("columns", 6)}
	after[1].Estimated = true
	for i := range after {
		after[i].Tally(1)
	}
	if g := Compare(before, after, 1); g.Ratio != 30 || g.Attacker != "slots" || g.Low != 5.5/3.5 {
		t.Errorf("got %+v", g)
	}
	if b := Best(after); *b.Needed != 90 || b.Floor != 90 || b.Low != 6 || b.Search.Attacker != "columns" {
		t.Errorf("got %+v", b)
	}
}
