package main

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
	"github.com/leakloop/leakloop/internal/errs"
)

// truthFile is the name of the synth.Truth in a synthetic SET.
const truthFile = "truth.json"

// writeSynthetic writes a synthetic SET, with its truth, at dir.
func writeSynthetic(ctx context.Context, dir string, settings synth.Settings, seed capture.Seed,
	progress func(share float64),
) (*synth.Truth, error) {
	set, err := synth.New(settings, seed)
	if err != nil {
		return nil, err
	}
	truth := &synth.Truth{Settings: settings, Seed: seed, Leaking: set.Truth()}
	text, err := json.MarshalIndent(truth, "", "  ")
	if err != nil {
		return nil, err
	}
	if err := tracefile.WriteSet(ctx, dir, &followed{Set: set, progress: progress}); err != nil {
		return nil, err
	}
	return truth, renameio.WriteFile(filepath.Join(dir, truthFile), append(text, '\n'), 0o600)
}

// readTruth reads a file that writeSynthetic wrote.
func readTruth(path string) (*synth.Truth, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errs.BadInput(err)
	}
	defer file.Close()
	truth := new(synth.Truth)
	if err := json.NewDecoder(file).Decode(truth); err != nil {
		return nil, errs.BadInput(fmt.Errorf("%s is not the %s of 'leakloop synth': %w", path, truthFile, err))
	}
	if slices.ContainsFunc(truth.Leaking, func(t int) bool { return t < 0 || t >= truth.Samples }) {
		return nil, errs.BadInput(fmt.Errorf("%s lists a leak outside its %d samples", path, truth.Samples))
	}
	return truth, nil
}
