package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/leakloop/leakloop/analysis/align"
	"github.com/leakloop/leakloop/analysis/leakage"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/capture/screen"
	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/daemon/report/plot"
	"github.com/leakloop/leakloop/internal/errs"
)

func analyzeCommand(c *console) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "analyze",
		Short: "Look for leaks in a recorded set of traces",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(snrCommand(c))
	cmd.AddCommand(ttestCommand(c))
	cmd.AddCommand(cpaCommand(c))
	cmd.AddCommand(pairsCommand(c))
	cmd.AddCommand(advmaskCommand(c))
	cmd.AddCommand(gradvisCommand(c))
	cmd.AddCommand(onepixelCommand(c))
	return cmd
}

// analysis is what the subcommands of analyze share: their flags, the set, and the curve and plot files.
type analysis struct {
	*console
	cmd  *cobra.Command
	sets *setFlags

	position            int
	model, round, label string
	curvePath, plotPath string
	align, raw          bool

	// set is ready to analyse, and query.Curves takes the curves for both files.
	set   capture.Set
	query leakage.Query
	// curves are those given to query.Curves, thinned and unnamed, if there is to be a plot.
	curves    []plot.Curve
	curveFile *tracefile.CurveFile
	curveRows int // if set, only this many curves go in the file
	// finish writes the files and the result, once the progress bar is gone.
	finish func() error
	// bothGroups keeps the fixed group of a fixed-against-random set.
	bothGroups bool
	// onePass marks an analysis that costs little more than reading the file, and so than screening it.
	onePass bool
}

// newAnalysis sets up a subcommand. Once the set is open it calls run, which ends with conclude.
func newAnalysis(c *console, name, short string, run func(context.Context, *analysis) error) *analysis {
	a := &analysis{console: c, cmd: &cobra.Command{Use: name + " SET", Short: short, Args: cobra.ExactArgs(1)}}
	a.sets, a.query.Alpha = addSetFlags(a.cmd), leakage.DefaultAlpha
	flags := a.cmd.Flags()
	flags.IntVar(&a.position, "byte", 0, "analyse only key byte `N`, from 0 to 15 (default all)")
	flags.StringVar(&a.model, "model", string(stats.Weight), "leakage `MODEL`: hw (Hamming weight), id (the value) or lsb")
	flags.StringVar(&a.round, "round", "", "`ROUND` of AES: first, at the plaintext, or last, at the ciphertext "+
		"(default first; for a decryption last, unless only the first leaks)")
	flags.StringVar(&a.curvePath, "curve", "", "write the curves to this .npy `FILE`")
	flags.StringVar(&a.plotPath, "plot", "", "draw the result to this .png `FILE`")
	flags.BoolVar(&a.align, "align", false, "shift each trace to match the others first")
	flags.BoolVar(&a.raw, "raw", false, "skip clock recovery for a scope that ran free")
	a.cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := a.readFlags(args[0]); err != nil {
			return errs.BadInput(err)
		}
		// The heap is a few large tables, cheap to scan, and must not double between collections.
		// The ballast is never touched, and keeps a small heap from being collected all the time.
		defer debug.SetGCPercent(debug.SetGCPercent(25))
		defer runtime.KeepAlive(make([]byte, 32<<20))
		if a.onePass && !a.align {
			if err := a.analyse(cmd.Context(), args[0], run, true); !errors.Is(err, tracefile.ErrUnscreened) {
				return err
			}
		}
		return a.analyse(cmd.Context(), args[0], run, false)
	}
	return a
}

// analyse opens the set, calls run and writes its results. With presume it looks for faulty traces while run reads
// them. If there is one, or any error that one might have caused, it says nothing and returns ErrUnscreened.
func (a *analysis) analyse(ctx context.Context, path string, run func(context.Context, *analysis) error, presume bool,
) error {
	var notes bytes.Buffer
	c, failure := a.console, func(err error) error { return err }
	a.sets.presume = presume
	if presume {
		c, failure = &console{stderr: &notes}, func(error) error { return tracefile.ErrUnscreened }
	}
	file, err := a.open(ctx, c, path)
	if err != nil {
		return failure(err)
	}
	defer file.Close()
	if a.curvePath != "" {
		if a.curveFile, err = tracefile.CreateCurves(a.curvePath, a.set.Shape().Samples); err != nil {
			return err
		}
		defer a.curveFile.Discard()
	}
	err = a.showShare(a.cmd.Name(), func(progress func(float64)) error {
		a.query.Progress = progress
		return run(ctx, a)
	})
	if err == nil && presume {
		err = a.showShare("checking", func(progress func(float64)) error { return file.Confirm(ctx, progress) })
	}
	if err != nil {
		return failure(err)
	}
	fmt.Fprint(a.stderr, &notes)
	return a.finish()
}

func (a *analysis) addAlphaFlag() *analysis {
	a.cmd.Flags().Float64Var(&a.query.Alpha, "alpha", leakage.DefaultAlpha,
		"the `CHANCE` of any false alarm, over all samples and bytes")
	return a
}

// addLabelFlag lets an analysis class traces by a field, such as ASCAD's masks, in place of the S-box output.
func (a *analysis) addLabelFlag() *analysis {
	a.cmd.Flags().StringVar(&a.label, "label", "", "class traces by a `FIELD` that info lists: masks[15], "+
		"masks (a value for each byte), or sbox^masks[15] (the masked S-box output)")
	return a
}

func (a *analysis) readFlags(set string) (err error) {
	if a.position < 0 || a.position > 15 {
		return fmt.Errorf("--byte %d: key bytes count from 0 to 15", a.position)
	}
	if !(a.query.Alpha >= 1e-100 && a.query.Alpha < 1) {
		return fmt.Errorf("--alpha %v: give a chance between 0 and 1, such as 0.01", a.query.Alpha)
	}
	if a.round != "" && a.round != "first" && a.round != "last" {
		return fmt.Errorf("--round %q: use first or last", a.round)
	}
	if a.label != "" {
		if a.query.Field, err = leakage.ParseField(a.label); err != nil {
			return err
		}
		if a.query.Field.Named() {
			a.sets.options.Fields = []string{a.query.Field.Name}
		}
	}
	if a.curvePath != "" || a.plotPath != "" {
		a.query.Curves = a.collect
	}
	inputs := []string{set, a.sets.options.Keys, a.sets.options.Plaintexts, a.sets.options.Ciphertexts}
	for _, name := range []string{"traces", "plaintext", "ciphertext", "key", "group"} {
		inputs = append(inputs, filepath.Join(set, name+".npy"))
	}
	if err := errors.Join(checkOutput(a.curvePath, inputs...), checkOutput(a.plotPath, inputs...)); err != nil {
		return err
	}
	a.query.Model, err = stats.ParseModel(a.model)
	return err
}

// checkOutput refuses a mistyped path, if one is given, before work that may take minutes, and one that names an input.
func checkOutput(path string, inputs ...string) error {
	if path == "" {
		return nil
	}
	if info, err := os.Stat(filepath.Dir(path)); err != nil || !info.IsDir() {
		return fmt.Errorf("cannot write %s: there is no folder %s", path, filepath.Dir(path))
	}
	existing, _ := os.Stat(path)
	if existing != nil && !existing.Mode().IsRegular() {
		return fmt.Errorf("cannot write %s: it is not a plain file", path)
	}
	for _, input := range inputs {
		if info, err := os.Stat(input); err == nil && os.SameFile(info, existing) {
			return fmt.Errorf("cannot write %s: it is part of the set", path)
		}
	}
	return nil
}

// open opens the file at path and prepares a.set from it. Its notes go to c.
func (a *analysis) open(ctx context.Context, c *console, path string) (*tracefile.File, error) {
	file, err := a.sets.open(c, path)
	if err != nil {
		return nil, err
	}
	var window tracefile.Range
	resample := align.FreeRunning(file.Shape()) && !a.raw
	if resample && a.sets.presume { // resampling costs far more than screening, and is not worth doing twice
		return nil, errors.Join(tracefile.ErrUnscreened, file.Close())
	}
	if resample && a.sets.options.Samples != window {
		// The clock is followed from the trigger on, so the samples are chosen afterwards.
		file.Close()
		window, a.sets.options.Samples = a.sets.options.Samples, window
		if file, err = a.sets.open(&console{stderr: io.Discard}, path); err != nil {
			return nil, err
		}
	}
	a.set = file
	a.query.Bytes = a.positions(c, file.Shape())
	a.query.LastRound = a.round == "last" || a.round == "" && file.Shape().Function().Decrypts()
	if !a.bothGroups && len(file.Fixed) > 0 {
		a.set, err = screen.Random(ctx, file)
	}
	if err == nil && a.set.Len() < file.Len() {
		fmt.Fprintf(c.stderr, "note: leaving out the %d traces of the fixed group\n", file.Len()-a.set.Len())
	}
	if err == nil && resample {
		err = a.recoverClock(file, window)
	}
	if err == nil && a.align {
		a.set, err = align.Static(ctx, a.set)
	}
	if err == nil && a.round == "" && a.query.LastRound && a.label == "" && !a.bothGroups &&
		leakage.LeaksAtPlaintextAlone(ctx, a.set, a.query) {
		fmt.Fprintln(c.stderr, "note: these decryptions leak at the plaintext and not at the ciphertext: taking --round first")
		a.query.LastRound = false
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// mostLabels bounds the sums of one tile of samples, which no window can be narrower than.
const mostLabels = 256

// positions returns the bytes to analyse: those of an AES round key or, for another primitive, those of the label.
func (a *analysis) positions(c *console, layout capture.Layout) (positions []int) {
	if a.cmd.Flags().Changed("byte") {
		return []int{a.position}
	}
	count, field := len(aes.Block{}), a.query.Field
	if _, isAES := layout.Function().(aes.Cipher); !isAES && field != nil {
		count = 1
		if field.Index < 0 {
			count = max(1, field.Width(layout))
		}
	}
	if count > mostLabels {
		fmt.Fprintf(c.stderr, "note: taking the first %d of the label's %d bytes; --label %s[N] takes another\n",
			mostLabels, count, field.Name)
		count = mostLabels
	}
	for position := range count {
		positions = append(positions, position)
	}
	return positions
}

func (a *analysis) recoverClock(pilot capture.Set, window tracefile.Range) error {
	clock, err := leakage.RecoverClock(pilot)
	if errors.Is(err, align.ErrNoClock) {
		return errs.BadInput(fmt.Errorf("%w; correct --samples-per-cycle, or take the samples as they are with --raw", err))
	} else if err != nil {
		return err
	}
	fmt.Fprintf(a.stderr,
		"note: the scope ran free at %.4f samples to a CPU cycle; samples are counted after resampling to %d\n",
		clock.Rate(), align.SamplesPerCycle)
	a.set = clock.View(a.set)
	if window == (tracefile.Range{}) {
		return nil
	}
	samples := a.set.Shape().Samples
	if window.To == 0 {
		window.To = samples
	}
	if window.From >= window.To || window.To > samples {
		return errs.BadInput(fmt.Errorf("--samples %s: the resampled traces have %d samples", &window, samples))
	}
	a.set = capture.Crop(a.set, window.From, window.To)
	return nil
}

func (a *analysis) collect(first int, curves [][]float64) error {
	if a.plotPath != "" {
		if first == 0 {
			a.curves = make([]plot.Curve, len(curves))
		}
		for i, curve := range curves {
			a.curves[i].Extend(first, curve, a.set.Shape().Samples)
		}
	}
	if a.curveFile == nil {
		return nil
	}
	return a.curveFile.Write(first, curves[:cmp.Or(a.curveRows, len(curves))])
}

// subject says in words what traces are classed by.
func (a *analysis) subject() string {
	switch {
	case a.label != "":
		return a.label
	case a.query.LastRound:
		return "the last S-box's input"
	}
	return "the S-box output"
}

// byteCurves returns a panel of the collected curves, one for each key byte.
func (a *analysis) byteCurves(title, unit string, levels ...plot.Level) plot.Panel {
	for i := range a.curves {
		a.curves[i].Name = fmt.Sprint("byte ", a.query.Bytes[i])
	}
	return plot.Panel{
		Title: title, X: plot.Axis{Label: "sample"}, Y: plot.Axis{Label: unit}, Curves: a.curves, Levels: levels,
	}
}

// conclude sets what finish writes: the files that were asked for, and then the result.
func conclude[T any](a *analysis, value T, text func(io.Writer), panels ...plot.Panel) error {
	a.finish = func() error {
		if a.curveFile != nil {
			if err := a.curveFile.Commit(); err != nil {
				return err
			}
		}
		if a.plotPath != "" {
			if err := (plot.Figure{Panels: panels}).Save(a.plotPath); err != nil {
				return err
			}
		}
		return emit(a.console, value, text)
	}
	return nil
}

// alphaText writes a chance of false alarm as people say it.
func alphaText(alpha float64) string {
	return fmt.Sprintf("%.3g%% chance of any false alarm", 100*alpha)
}
