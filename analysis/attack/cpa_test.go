package attack

import (
	"errors"
	"math"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/internal/errs"
)

// textbookCount is the median count of a CPA over every sample, with no screening.
func textbookCount(b *capture.Batch, size int) int {
	var medians []int
	counts := make([][]int, 16)
	for first := 0; first+size <= b.Len(); first += size {
		cpa, found, seen := stats.NewCPA(b.Layout, stats.CPAOptions{}), make([]int, 16), 0
		for n := 4; n <= size; n += 1 + n/8 {
			cpa.Add(b.Slice(first+seen, first+n))
			seen = n
			scores := cpa.Peaks().Scores()
			for i, truth := range testKey() {
				if scores.Rank(i, truth) > 0 {
					found[i] = never
				} else if found[i] == never || found[i] == 0 {
					found[i] = n
				}
			}
		}
		for i := range counts {
			counts[i] = append(counts[i], found[i])
		}
	}
	for _, c := range counts {
		medians = append(medians, rank.Median(c))
	}
	return rank.Median(medians)
}

func TestScreenedCPAIsNoWeakerThanTheTextbooks(t *testing.T) {
	req := firstRound(2).request(1000, 0, 1, CPA)
	r := run(t, req)[0]
	textbook := textbookCount(req.Set.(*capture.Batch), 200)
	if r.median() > textbook || 3*r.median() < textbook {
		t.Errorf("needs %d traces, and CPA over every sample %d", r.median(), textbook)
	}
	if aes.Block(r.Key) != *testKey() || !r.Confirmed || r.Outcome.EntropyBits != 0 || r.Outcome.Sets < 8 {
		t.Errorf("got %+v", r)
	}
	d, ranks := r.Outcome.Disclosure, r.Outcome.Ranks
	if count(d.WeakestByte) > r.median() || count(d.WholeKey) > 2*r.median() || r.Outcome.Floor.MedianByte > r.median() {
		t.Errorf("counts out of order: %+v", r.Outcome.Floor)
	}
	if first, last := ranks[0], ranks[len(ranks)-1]; first.Mean != 128 || first.KeyBits != 128 || last.Mean > 0.05 {
		t.Errorf("ranks run from %+v to %+v", first, last)
	}
}

func TestCountCPAAgreesWithThePanel(t *testing.T) {
	req := firstRound(2).request(1000, 0, 1, CPA)
	cpa := stats.NewCPA(req.Set.Shape(), stats.CPAOptions{})
	cpa.Add(req.Set.(*capture.Batch))
	o, err := CountCPA(t.Context(), req.Set, stats.Target{}, cpa.Peaks(), testKey()[:], nil)
	if err != nil {
		t.Fatal(err)
	}
	if got, want := count(o.Disclosure.MedianByte), run(t, req)[0].median(); math.Abs(float64(got-want)) > 0.2*float64(want) {
		t.Errorf("%d traces, and the panel's CPA %d", got, want)
	}
	if point := cpa.Peaks().Scores().Point([]int{0, 5}, *testKey(), 1000); point.Mean != 0 || point.KeyBits != 0 {
		t.Errorf("got %+v", point)
	}
}

func TestNobodyBreaksNoise(t *testing.T) {
	silent := device{100, 1, func(*encryption, func(int, byte)) {}}
	for seed := range capture.Seed(6) {
		for _, r := range run(t, silent.request(300, 0, seed, CPA, Window, "bit-cpa")) {
			if r.Outcome.Disclosure != (rank.Disclosure{}) || r.Outcome.EntropyBits < 100 || r.Outcome.Floor.WholeKey != 150 ||
				r.Outcome.Falling || r.Entropy < 126 {
				t.Errorf("seed %d: %.1f bits in doubt, %+v", seed, r.Entropy, r.Outcome)
			}
		}
	}
}

func TestLastRoundGivesTheKey(t *testing.T) {
	lastKey := aes.RoundKeys(testKey()[:])[10]
	d := device{200, 1, func(e *encryption, put func(int, byte)) {
		for i := range 16 {
			put(10*i, aes.InvSbox(e.ciphertext[i]^lastKey[i]))
		}
	}}
	req := d.request(200, 0, 2, CPA)
	req.TrueKey = nil
	if r := run(t, req)[0]; aes.Block(r.Key) != *testKey() || !strings.HasPrefix(r.Outcome.Variant, "last round") || r.Outcome.Trials != nil {
		t.Errorf("got %+v", r)
	}
}

// Among 16 places pointwise CPA pays 256-fold and a sum 16-fold. The plaintext leaks far more than the S-box.
func TestWindowBeatsShuffling(t *testing.T) {
	d := device{200, 0.2, func(e *encryption, put func(int, byte)) {
		start := e.random(16)
		for i := range 16 {
			put(100+(start+i)%16, e.sboxOut(i))
			put(4*i, e.plaintext[i])
		}
	}}
	r := run(t, d.request(3000, 0, 3, CPA, Window))
	if r[1].median() > 400 || r[0].median() < 4*r[1].median() || aes.Block(r[1].Key) != *testKey() {
		t.Errorf("cpa needs %d traces and window %d", r[0].median(), r[1].median())
	}
}

func TestOneLeakingByteIsReported(t *testing.T) {
	d := device{200, 1, func(e *encryption, put func(int, byte)) { put(7, e.sboxOut(5)) }}
	got := run(t, d.request(500, 0, 4, CPA))[0].Outcome.Disclosure
	if count(got.WeakestByte) > 30 || got.MedianByte != nil || got.WholeKey != nil {
		t.Errorf("got %+v", got)
	}
}

// The set is longer than a slab, so class sums are carried from one load to the next.
func TestResultsDependOnNeitherCoresNorHiddenLabels(t *testing.T) {
	req := firstRound(12).request(slabTraces+800, 0, 5, CPA)
	req.Bytes = []int{2, 3, 11}
	want := run(t, req)
	if want[0].median() > 2500 {
		t.Errorf("needs %d traces", want[0].median())
	}
	clear(req.Set.(*capture.Batch).Key.Bytes)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(5))
	if got := run(t, req); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, then %+v", want, got)
	}
}

func TestBadRequestsAreRefused(t *testing.T) {
	for want, spoil := range map[string]func(*Request){
		"unknown attacker":   func(r *Request) { r.Attackers = []rank.Name{"dpa"} },
		"is named twice":     func(r *Request) { r.Attackers = []rank.Name{CPA, CPA} },
		"out of range":       func(r *Request) { r.Bytes = []int{16} },
		"true alignment":     func(r *Request) { r.Attackers = []rank.Name{Oracle} },
		"at least 3":         func(r *Request) { r.Set = capture.Subset(r.Set, 0, 2) },
		"neither plaintexts": func(r *Request) { r.Set = capture.NewBatch(capture.Layout{Samples: 4}, 9) },
		"not numbers": func(r *Request) {
			b := capture.NewBatch(capture.Layout{Samples: 4, Float: true, HasPlaintext: true}, 9)
			b.Values[7], r.Set = math.NaN(), b
		},
	} {
		req := firstRound(1).request(50, 50, 6, CPA)
		spoil(&req)
		if _, err := Run(t.Context(), req); !errors.Is(err, errs.ErrInput) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}
