package tracefile

import (
	"fmt"

	"github.com/google/renameio/v2"
)

// CurveFile writes curves to a float64 .npy file piece by piece: a vector for
// one curve, a row for each of several. Nothing is replaced until Commit.
type CurveFile struct {
	file          *renameio.PendingFile
	path          string
	rows, samples int
}

// CreateCurves starts a file of curves that are samples long. Call Discard when done with it.
func CreateCurves(path string, samples int) (*CurveFile, error) {
	file, err := renameio.NewPendingFile(path, renameio.WithPermissions(0o644))
	if err != nil {
		return nil, fmt.Errorf("write %s: %w", path, err)
	}
	return &CurveFile{file: file, path: path, samples: samples}, nil
}

// Write stores a piece of every curve, from sample first on.
func (f *CurveFile) Write(first int, curves [][]float64) error {
	f.rows = len(curves)
	for row, curve := range curves {
		if _, err := f.file.WriteAt(bytesOf(curve), int64(npyHeaderBytes+8*(row*f.samples+first))); err != nil {
			return fmt.Errorf("write %s: %w", f.path, err)
		}
	}
	return nil
}

// Commit puts the file in place.
func (f *CurveFile) Commit() error {
	shape := []int{f.rows, f.samples}
	if f.rows == 1 {
		shape = shape[1:]
	}
	_, err := f.file.WriteAt(npyHeader(dtype{'f', 8}, shape...), 0)
	if err == nil {
		err = f.file.CloseAtomicallyReplace()
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", f.path, err)
	}
	return nil
}

// Discard removes the file unless it was committed.
func (f *CurveFile) Discard() { _ = f.file.Cleanup() }
