package leakage

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/gob"
	"errors"
	"fmt"
	"math"

	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
)

// Budget bounds a live analysis, which covers as many samples from the start of a trace as fit.
type Budget struct {
	Traces int // that it will be fed at most; 0 is any number
	// Bytes are for its sums and one reading; 0 is no limit.
	Bytes int
}

func (b Budget) traces() int { return cmp.Or(b.Traces, math.MaxInt) }

// Footprint is what a live analysis will cover and take, which is known before it is made.
type Footprint struct {
	Coverage
	Bytes int
}

// footprint fits an analysis that takes fixed bytes, and sampleBytes for each sample.
func (b Budget) footprint(layout capture.Layout, sampleBytes, fixed int) Footprint {
	covered := layout.Samples
	if b.Bytes > 0 {
		covered = min(covered, max(1, (b.Bytes-fixed)/sampleBytes))
	}
	return Footprint{Coverage{covered, layout.Samples}, fixed + covered*sampleBytes}
}

// SNR returns the footprint of NewLiveSNR.
func (b Budget) SNR(layout capture.Layout, labels []stats.Label) Footprint {
	return b.footprint(layout, snrBytes(layout, labels, b.traces()), 0)
}

// TTest returns the footprint of NewLiveTTest. Tuples are always covered, wherever they lie.
func (b Budget) TTest(layout capture.Layout, options TTestOptions) Footprint {
	return b.footprint(layout, ttestBytes(options.Order), stats.TupleBytes*len(options.Tuples))
}

// CPA returns the footprint of NewLiveCPA.
func (b Budget) CPA(layout capture.Layout, options stats.CPAOptions) Footprint {
	return b.footprint(layout, stats.CPABytes(layout, options, b.traces()), 0)
}

// live is what the live analyses share. Like the estimators, they are not safe for concurrent use.
type live struct {
	Footprint
}

func (l *live) layout(whole capture.Layout) capture.Layout {
	whole.Samples = l.Covered
	return whole
}

// crop returns the covered samples of b, where they lie.
func (l *live) crop(b *capture.Batch) *capture.Batch {
	if l.Whole() {
		return b
	}
	return b.WithTable(b.Table(), l.Covered)
}

// LiveSNR follows the SNR of some labels through a capture.
type LiveSNR struct {
	live
	sums *snrSums
}

// NewLiveSNR returns an empty analysis of at least one label.
func NewLiveSNR(layout capture.Layout, labels []stats.Label, budget Budget) *LiveSNR {
	l := &LiveSNR{live: live{Footprint: budget.SNR(layout, labels)}}
	l.sums = newSNRSums(layout, labels)
	l.sums.reset(l.Covered, budget.Traces)
	return l
}

// Add takes in a batch, and keeps no reference to it.
func (l *LiveSNR) Add(b *capture.Batch) { l.sums.Add(l.crop(b)) }

// Traces returns the number of traces seen.
func (l *LiveSNR) Traces() int { return l.sums.snr.Traces() }

// Read returns the SNR so far, with classes weighted by size.
func (l *LiveSNR) Read(alpha float64) *SNRCurves {
	c := l.sums.read(stats.BySize, alpha, l.Covered)
	c.Coverage = l.Coverage
	return c
}

// MarshalBinary implements encoding.BinaryMarshaler.
func (l *LiveSNR) MarshalBinary() ([]byte, error) { return saveBoth(l.sums.snr, l.sums.moments) }

// UnmarshalBinary restores what an analysis that was made alike saved. After an error, which is
// stats.ErrState, make a new one.
func (l *LiveSNR) UnmarshalBinary(data []byte) error {
	return restoreBoth(data, l.sums.snr, l.sums.moments)
}

// LiveTTest follows a fixed-against-random test through a capture.
type LiveTTest struct {
	live
	options TTestOptions
	test    *stats.TTest
	tuples  *stats.TupleTest
}

// NewLiveTTest returns an empty analysis.
func NewLiveTTest(layout capture.Layout, options TTestOptions, budget Budget) *LiveTTest {
	l := &LiveTTest{live: live{Footprint: budget.TTest(layout, options)}, options: options}
	l.test, l.tuples = stats.NewTTest(l.layout(layout), options.Order), stats.NewTupleTest(layout, options.Tuples)
	return l
}

// Add takes in a batch, and keeps no reference to it. Every call passes over
// all the sums, so batches of under 32 traces cost up to twice as much.
func (l *LiveTTest) Add(b *capture.Batch) {
	l.test.Add(l.crop(b))
	l.tuples.Add(b)
}

// Traces returns the number of traces seen.
func (l *LiveTTest) Traces() int { return l.test.Traces() }

// Read returns the test so far. Samples, orders and tuples share alpha.
func (l *LiveTTest) Read(alpha float64) *TCurves {
	c := readTTest(l.test, alpha, int(l.options.Order)*l.Covered+len(l.options.Tuples))
	c.Coverage = l.Coverage
	c.Tuples = l.tuples.Curve()
	return c
}

// MarshalBinary implements encoding.BinaryMarshaler.
func (l *LiveTTest) MarshalBinary() ([]byte, error) { return saveBoth(l.test, l.tuples) }

// UnmarshalBinary is as LiveSNR's.
func (l *LiveTTest) UnmarshalBinary(data []byte) error { return restoreBoth(data, l.test, l.tuples) }

// LiveCPA follows a correlation attack through a capture with one key.
type LiveCPA struct {
	live
	cpa *stats.CPA
}

// NewLiveCPA returns an empty analysis.
func NewLiveCPA(layout capture.Layout, options stats.CPAOptions, budget Budget) *LiveCPA {
	l := &LiveCPA{live: live{Footprint: budget.CPA(layout, options)}}
	l.cpa = stats.NewCPA(l.layout(layout), options)
	l.cpa.Reset(l.Covered, budget.Traces)
	return l
}

// Add takes in a batch, and keeps no reference to it.
func (l *LiveCPA) Add(b *capture.Batch) { l.cpa.Add(l.crop(b)) }

// Traces returns the number of traces seen.
func (l *LiveCPA) Traces() int { return l.cpa.Traces() }

// Read returns the score of every guess so far. It costs as much as adding a few thousand traces.
func (l *LiveCPA) Read() stats.Peaks { return l.cpa.Peaks() }

// saveBoth joins two saved estimators, each of which has its own version and checksum.
func saveBoth(a, b encoding.BinaryMarshaler) ([]byte, error) {
	first, errFirst := a.MarshalBinary()
	second, errSecond := b.MarshalBinary()
	var buffer bytes.Buffer
	err := errors.Join(errFirst, errSecond, gob.NewEncoder(&buffer).Encode([2][]byte{first, second}))
	return buffer.Bytes(), err
}

func restoreBoth(data []byte, a, b encoding.BinaryUnmarshaler) error {
	var parts [2][]byte
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&parts); err != nil {
		return fmt.Errorf("%w: %w", stats.ErrState, err)
	}
	return errors.Join(a.UnmarshalBinary(parts[0]), b.UnmarshalBinary(parts[1]))
}
