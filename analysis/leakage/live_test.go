package leakage

import (
	"errors"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
)

func TestLiveAndSweptResultsAreTheSame(t *testing.T) {
	set, labels := leakySet(400, true), stats.FirstSboxOutput.Labels(stats.Weight)
	options := TTestOptions{Order: stats.FourthOrder, Tuples: []stats.Tuple{{100, 150}, {3, 999, 200}}}
	budget, sweep := Budget{Traces: set.Len()}, Sweep{Alpha: 0.01, Bytes: 400_000}
	snr, test := NewLiveSNR(set.Layout, labels, budget), NewLiveTTest(set.Layout, options, budget)
	cpa := NewLiveCPA(set.Layout, stats.CPAOptions{Bytes: []int{3}}, budget)
	for first := 0; first < set.Len(); first += 100 {
		b := set.Slice(first, first+100)
		snr.Add(b)
		test.Add(b)
		cpa.Add(b)
		savedSNR, errSNR := snr.MarshalBinary()
		savedTest, errTest := test.MarshalBinary()
		snr, test = NewLiveSNR(set.Layout, labels, budget), NewLiveTTest(set.Layout, options, budget)
		if err := errors.Join(errSNR, errTest, snr.UnmarshalBinary(savedSNR), test.UnmarshalBinary(savedTest)); err != nil {
			t.Fatal(err)
		}
		if err := NewLiveSNR(set.Layout, labels, budget).UnmarshalBinary(savedTest); !errors.Is(err, stats.ErrState) {
			t.Fatalf("an SNR took a t-test's sums: %v", err)
		}
	}
	if swept, err := sweep.SNR(t.Context(), set, labels); err != nil || !reflect.DeepEqual(swept, snr.Read(0.01)) {
		t.Errorf("the SNRs differ (%v)", err)
	}
	live, curves := test.Read(0.01), make([][]float64, options.Order)
	_, err := TTest(t.Context(), set, Query{Alpha: 0.01, budget: sweep.Bytes, Curves: func(_ int, pieces [][]float64) error {
		for i, piece := range pieces {
			curves[i] = append(curves[i], piece...)
		}
		return nil
	}}, 1, 2, 3, 4)
	for i, curve := range curves {
		if err != nil || !slices.Equal(curve, live.Orders[i].T()) {
			t.Errorf("the t-tests differ at order %d (%v)", i+1, err)
		}
	}
	unbroken := stats.NewTupleTest(set.Layout, options.Tuples)
	if unbroken.Add(set); !reflect.DeepEqual(unbroken.Curve(), live.Tuples) {
		t.Error("saving has changed the tuples")
	}
	swept, err := sweep.CPA(t.Context(), set, stats.CPAOptions{Bytes: []int{3}})
	if err != nil || !reflect.DeepEqual(swept, cpa.Read()) {
		t.Errorf("the CPAs differ (%v)", err)
	}
}

// longCall is a set that takes no memory. Its last sample is the weight of the first S-box output.
type longCall struct{}

const longSamples = 200_000

func (longCall) Len() int { return 500 }

func (longCall) Shape() capture.Layout { return capture.Layout{Samples: longSamples} }

func (c longCall) Read(first, n int, into *capture.Batch) error {
	into.Reset(c.Shape(), n)
	clear(into.Codes)
	for i := range n {
		into.Plaintext.Row(i)[0] = byte(first + i)
		into.Trace(i)[into.Samples-1] = int16(stats.Weight.Class(aes.Sbox(byte(first + i))))
	}
	return nil
}

func TestSweepOfALongCallFitsItsMemory(t *testing.T) {
	labels := slices.Concat(stats.FirstSboxOutput.Labels(stats.Weight), stats.FirstSboxInput.Labels(stats.Weight),
		stats.LastSboxInput.Labels(stats.Weight))
	// A set that cannot be cropped gets the widest windows that fit.
	set, before, most, looks := longCall{}, heapBytes(), 0, 0
	c, err := Sweep{Alpha: 0.01, Progress: func(float64) {
		if looks++; looks%4 == 0 {
			most = max(most, heapBytes()-before)
		}
	}}.SNR(t.Context(), set, labels)
	if err != nil || len(c.Labels[0].Leaks) != 1 || c.Labels[0].Leaks[0].Sample != longSamples-1 {
		t.Fatalf("%+v (%v)", c.Labels[0].Leaks, err)
	}
	if most > 256<<20 || most < 128<<20 {
		t.Errorf("took %d MB", most>>20)
	}
}

func heapBytes() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestLiveAnalysisKeepsToItsBudgetAndSaysWhatItCovers(t *testing.T) {
	b, small := capture.NewBatch(capture.Layout{Samples: 400_000}, 20), leakySet(200, false)
	labels, budget := stats.FirstSboxOutput.Labels(stats.Weight), Budget{Traces: 200, Bytes: 16 << 20}
	before := heapBytes()
	snr := NewLiveSNR(b.Layout, labels, budget)
	for first := 0; first < small.Len(); first += b.Len() {
		b.PutLabels(0, small.Slice(first, first+b.Len()))
		for i := range b.Len() {
			copy(b.Trace(i), small.Trace(first+i))
		}
		snr.Add(b)
	}
	c := snr.Read(0.01)
	if used := heapBytes() - before; used > budget.Bytes*9/8 || used < budget.Bytes/2 {
		t.Errorf("took %d bytes of %d", used, budget.Bytes)
	}
	if c.Whole() || c.Coverage != budget.SNR(b.Layout, labels).Coverage || len(c.Variance) != c.Covered {
		t.Errorf("covers %+v", c.Coverage)
	}
	if unknown := (Budget{Bytes: budget.Bytes}).SNR(b.Layout, labels); unknown.Covered > c.Covered {
		t.Errorf("any number of traces would cover %d samples", unknown.Covered)
	}
	if leaks := c.Labels[15].Leaks; len(leaks) != 1 || leaks[0].Sample != 850 || snr.Traces() != small.Len() {
		t.Errorf("leaks %v", leaks)
	}
}
