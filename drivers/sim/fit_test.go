package sim_test

import (
	"encoding/hex"
	"fmt"
	"math"
	"math/bits"
	"os"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/daemon/report/plot"
	"github.com/leakloop/leakloop/drivers/picoscope/picotest"
	"github.com/leakloop/leakloop/drivers/sim"
	"github.com/leakloop/leakloop/drivers/sim/analog"
	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/internal/testenv"
)

// looks are the figures by which simulated and recorded traces are compared, in steps of a 10-bit ADC.
type looks struct {
	peak, perBit, width []float64 // of the 16 bytes' strongest leaks, sorted
	floor, pattern      float64
	trace, spread       []float64
	correlation         [][]float64
}

func measure(b *capture.Batch, key aes.Block, stepsPerUnit float64) (l looks) {
	cpa, moments := stats.NewCPA(b.Layout, stats.CPAOptions{Target: stats.Target{Model: stats.Weight}}), stats.NewMoments(b.Layout)
	cpa.Add(b)
	moments.Add(b)
	l.correlation, l.trace = cpa.Curves(key), make([]float64, b.Samples)
	capture.Row(b, 0, l.trace)
	floats.Scale(stepsPerUnit, l.trace)
	var means []float64
	for sample := range b.Samples {
		mean, variance := moments.At(sample)
		means, l.spread = append(means, stepsPerUnit*mean), append(l.spread, stepsPerUnit*math.Sqrt(variance))
	}
	l.pattern, l.floor = stat.StdDev(means, nil), math.Inf(1)
	for sample := range b.Samples - 48 {
		l.floor = min(l.floor, stat.Mean(l.spread[sample:][:48], nil))
	}
	for i, r := range l.correlation {
		at := floats.MinIdx(r) // more ones draw more current, which lowers the voltage
		from, to := at, at
		for from > 0 && r[from-1] < r[at]/2 {
			from--
		}
		for to < len(r) && r[to] < r[at]/2 {
			to++
		}
		var weights []float64
		for _, plaintext := range b.Plaintext.Blocks() {
			weights = append(weights, float64(bits.OnesCount8(aes.Sbox(plaintext[i]^key[i]))))
		}
		l.peak, l.width = append(l.peak, -r[at]), append(l.width, float64(to-from))
		l.perBit = append(l.perBit, -r[at]*l.spread[at]/stat.PopStdDev(weights, nil))
	}
	for _, figure := range [][]float64{l.peak, l.perBit, l.width} {
		slices.Sort(figure)
	}
	return l
}

func (l looks) String() string {
	three := func(x []float64) string { return fmt.Sprintf("%.2f / %.2f / %.2f", x[0], (x[7]+x[8])/2, x[15]) }
	return fmt.Sprintf("peak r %s, steps per bit %s, width %s, floor %.2f, pattern %.0f", three(l.peak), three(l.perBit), three(l.width), l.floor, l.pattern)
}

func disclosed(b *capture.Batch, key aes.Block) bool {
	cpa := stats.NewCPA(b.Layout, stats.CPAOptions{Target: stats.Target{Model: stats.Weight}})
	cpa.Add(b)
	return cpa.Peaks().Scores().Best() == key
}

// tracesNeeded returns the count from which CPA has all 16 bytes right, and keeps them for ten more traces.
func tracesNeeded(b *capture.Batch, key aes.Block) int {
	needed := 16 // fewer never do
	for n := needed; n <= min(b.Len(), needed+10); n++ {
		if !disclosed(b.Slice(0, n), key) {
			needed = n + 1
		}
	}
	return needed
}

func recording(t *testing.T, path, key string) (*capture.Batch, aes.Block) {
	file := must(tracefile.Open(testenv.Shared(t, "traces/"+path), tracefile.Options{}))(t)
	defer file.Close()
	b := new(capture.Batch)
	check(t, file.Read(0, file.Len(), b))
	return b, aes.Block(must(hex.DecodeString(key))(t))
}

const fittedSet, fittedKey = "stm32f3-tinyaes-350/pooled", "2b7e151628aed2a6abf7158809cf4f3c"

func testFit(t *testing.T, image *firmware.Image) {
	r := newRig(t, sim.Defaults(), 1, image)
	batch, _ := r.acquire(t, 0, 2000)
	ours := measure(batch, aes.Block(r.job.Key), batch.VoltsPerCode/analog.VoltsPerStep)
	if ours.peak[0] < 0.8 || ours.peak[15] > 0.92 || ours.width[0] < 6 || ours.width[15] > 16 {
		t.Errorf("%v; want a peak correlation of 0.8 to 0.92 and leaks of 1.5 to 4 CPU cycles", ours)
	}
	if disclosed(batch.Slice(0, 19), aes.Block(r.job.Key)) || !disclosed(batch.Slice(0, 60), aes.Block(r.job.Key)) {
		t.Error("all 16 bytes should take 20 to 60 traces")
	}
	recorded, key := recording(t, fittedSet, fittedKey)
	fitted := measure(recorded, key, 1)
	for name, ratio := range map[string]float64{
		"steps per bit": ours.perBit[8] / fitted.perBit[8], "noise floor": ours.floor / fitted.floor, "pattern": ours.pattern / fitted.pattern,
	} {
		if ratio < 0.85 || ratio > 1.15 {
			t.Errorf("%s is %.2f times the recording's", name, ratio)
		}
	}
}

// TestFitFigures prints the table of docs/simulator.md, and draws its picture to $LEAKLOOP_FIGURE.
func TestFitFigures(t *testing.T) {
	testenv.Slow(t)
	fitted, key := recording(t, fittedSet, fittedKey)
	t.Logf("fitted: %v, all bytes in %d", measure(fitted, key, 1), tracesNeeded(fitted, key))
	other, key := recording(t, "stm32f3-leiden/premade", "4834636b33726d346e2d6c3333743432")
	held := measure(other, key, 1024)
	t.Logf("held out: %v, all bytes in %d", held, tracesNeeded(other, key))

	usual, noisy, paper := sim.Defaults(), sim.Defaults(), sim.Defaults()
	noisy.Noise, paper.Preset = 6.7, sim.Paper
	for _, s := range []sim.Settings{usual, noisy, paper} {
		r := newRig(t, s, 1, picotest.AES(t, firmware.Target{Board: firmware.Board(s.Board())}))
		batch, _ := r.acquire(t, 0, 5000)
		stepsPerCode := batch.VoltsPerCode / analog.VoltsPerStep
		t.Logf("%s, noise %v: %v", s.Preset, s.Noise, measure(batch, aes.Block(r.job.Key), stepsPerCode))
		if s != usual {
			continue
		}
		var needed []int
		for i := range 5 {
			needed = append(needed, tracesNeeded(batch.Slice(100*i, 100*i+100), aes.Block(r.job.Key)))
		}
		if t.Logf("all bytes in %v", needed); slices.Min(needed) < 20 || slices.Max(needed) > 60 {
			t.Error("all 16 bytes should take 20 to 60 traces")
		}
		if path := os.Getenv("LEAKLOOP_FIGURE"); path != "" {
			check(t, sideBySide(held, measure(batch.Slice(0, 100), aes.Block(r.job.Key), stepsPerCode)).Save(path))
		}
	}
}

func sideBySide(recorded, simulated looks) plot.Figure {
	figure := plot.Figure{Columns: 2, Panels: make([]plot.Panel, 8)}
	for column, l := range []looks{recorded, simulated} {
		n, leak := len(simulated.trace), floats.MinIdx(l.correlation[0])
		title := []string{"Recorded: ", "Simulated: "}[column]
		for row, panel := range []plot.Panel{
			{Title: "one trace", Y: plot.Axis{Label: "ADC steps", Min: -400, Max: 250}, Curves: []plot.Curve{{Y: l.trace[:n]}}},
			{Title: "at the leak of byte 0", Y: plot.Axis{Label: "ADC steps", Min: -400, Max: 250}, Curves: []plot.Curve{{Y: l.trace[leak-100 : leak+100]}}},
			{Title: "deviation over 100 traces", Y: plot.Axis{Label: "ADC steps", Max: 14}, Curves: []plot.Curve{{Y: l.spread[:n]}}},
			{Title: "correlation of byte 0", Y: plot.Axis{Label: "r", Min: -1, Max: 0.5}, Curves: []plot.Curve{{Y: l.correlation[0][:n]}}},
		} {
			panel.Title, panel.X.Label = title+panel.Title, "sample"
			figure.Panels[2*row+column] = panel
		}
	}
	return figure
}
