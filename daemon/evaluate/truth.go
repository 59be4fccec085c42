package evaluate

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/leakloop/leakloop/analysis/synth"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/tracefile"
)

// TruthFile is the name of the Truth in a synthetic SET.
const TruthFile = "truth.json"

// Truth says how a synthetic set was made, and so which samples leak.
type Truth struct {
	synth.Settings
	Seed    capture.Seed `json:"seed"`
	Leaking []int        `json:"leaking"`
}

// WriteSynthetic writes a synthetic SET, with its truth, at dir.
func WriteSynthetic(ctx context.Context, dir string, settings synth.Settings, seed capture.Seed) (*Truth, error) {
	set, err := synth.New(settings, seed)
	if err != nil {
		return nil, err
	}
	truth := &Truth{settings, seed, set.Truth()}
	text, err := json.MarshalIndent(truth, "", "  ")
	if err != nil {
		return nil, err
	}
	if err := tracefile.WriteSet(ctx, dir, set); err != nil {
		return nil, err
	}
	return truth, renameio.WriteFile(filepath.Join(dir, TruthFile), append(text, '\n'), 0o600)
}

// ReadTruth reads a file that WriteSynthetic wrote.
func ReadTruth(path string) (*Truth, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, capture.BadInput(err)
	}
	defer file.Close()
	truth := new(Truth)
	if err := json.NewDecoder(file).Decode(truth); err != nil {
		return nil, capture.BadInput(fmt.Errorf("%s is not the %s of 'leakloop synth': %w", path, TruthFile, err))
	}
	if slices.ContainsFunc(truth.Leaking, func(t int) bool { return t < 0 || t >= truth.Samples }) {
		return nil, capture.BadInput(fmt.Errorf("%s lists a leak outside its %d samples", path, truth.Samples))
	}
	return truth, nil
}
