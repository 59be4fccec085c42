package store

import (
	"path/filepath"
	"reflect"
	"testing"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/tracefile"
)

// captured returns traces first to first+n of one endless capture, every seventh of them clipped.
func captured(first, n, samples int) *capture.Batch {
	b := capture.NewBatch(capture.Layout{Samples: samples, Interval: 8e-9, SamplesPerCycle: 4, VoltsPerCode: 1e-5}, n)
	for i := range b.Codes {
		b.Codes[i] = int16((first*samples + i) * 7919)
	}
	for i := range n {
		if (first+i)%7 == 0 {
			b.Flags[i] = capture.Clipped
		}
	}
	job := capture.Job{Scheme: capture.FixedVsRandom | capture.RandomKeys, Seed: 1, Pool: 300}
	job.Label(first, b)
	return b
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantCapture(t *testing.T, dir string, n, samples int) {
	t.Helper()
	set, err := tracefile.Open(dir, tracefile.Options{})
	must(t, err)
	defer set.Close()
	var got capture.Batch
	must(t, set.Read(0, set.Len(), &got))
	if !reflect.DeepEqual(&got, captured(0, n, samples)) {
		t.Fatalf("%s has %d traces that are not the first %d captured", dir, set.Len(), n)
	}
}

func TestResumesAfterTheLastWholeSegment(t *testing.T) {
	cycle := t.TempDir()
	dir := filepath.Join(cycle, "segments")
	o := Options{SegmentBytes: 10 * tracefile.TraceBytes(captured(0, 1, 30).Layout)}
	w, err := Open(dir, o)
	must(t, err)
	must(t, w.Append(captured(0, 4, 30), capture.Rejected{Link: 3}))
	must(t, w.Append(captured(4, 21, 30), capture.Rejected{}))
	must(t, w.Append(nil, capture.Rejected{Scope: 9})) // lost with the five traces that never land

	w, err = Open(dir, o)
	must(t, err)
	if got := w.Tally(); w.Len() != 20 || got.Captured != 23 || got.Rejected.Link != 3 || got.Clipped != 3 {
		t.Fatalf("resumed at %d with %+v", w.Len(), got)
	}
	if w.Append(captured(20, 1, 31), capture.Rejected{}) == nil {
		t.Error("longer traces were taken")
	}
	must(t, w.Append(captured(20, 10, 30), capture.Rejected{}))
	must(t, w.Append(nil, capture.Rejected{Trigger: 2}))
	must(t, w.Close())
	wantCapture(t, cycle, 30, 30)
	again, err := Open(dir, o)
	must(t, err)
	if again.Tally() != w.Tally() || w.Tally().Captured != 35 {
		t.Errorf("tally %+v, reopened %+v", w.Tally(), again.Tally())
	}
	if names, _ := filepath.Glob(filepath.Join(dir, "*")); len(names) != 4 {
		t.Errorf("the folder holds %v", names)
	}
}
