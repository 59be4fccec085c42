package bench

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"codeberg.org/sbinet/npyio"

	"github.com/leakloop/leakloop/analysis/model"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/testenv"
)

// peerLDA prints the seconds of scikit-learn's fastest solver that gives directions, as the median of three after one.
const peerLDA = `
import sys, time, numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
y = np.load(sys.argv[2])
x = np.load(sys.argv[1]).reshape(len(y), -1)
def seconds(solver):
    start = time.perf_counter()
    LinearDiscriminantAnalysis(solver=solver, n_components=8).fit(x, y)
    return time.perf_counter() - start
solver = min(("svd", "eigen"), key=seconds)
print(sorted(seconds(solver) for _ in range(3))[1])
`

// BenchmarkLDA trains eight directions from rows in memory, on the same float32 values as scikit-learn.
func BenchmarkLDA(b *testing.B) {
	page := newTable("Traces", "Samples", "Classes", "leakloop, s", "scikit-learn, s", "Ratio")
	for _, size := range [][3]int{{50_000, 100, 9}, {20_000, 400, 256}} {
		traces, samples, classes := size[0], size[1], size[2]
		rows, labels, random := make([]float32, traces*samples), make([]byte, traces), capture.Seed(1).Rand()
		for i := range labels {
			labels[i] = byte(random.IntN(classes))
			for j := range samples {
				rows[i*samples+j] = float32(random.NormFloat64()) + float32(labels[i]>>(j%16)&1)
			}
		}
		ours := medianSeconds(func() {
			c := model.NewClasses(samples, classes)
			c.Add(rows, labels)
			if _, err := model.LDA(c.Pooled(), 8, 0); err != nil {
				b.Fatal(err)
			}
		})
		args := []string{"-c", peerLDA, saveArray(b, rows), saveArray(b, labels)}
		cmd := exec.CommandContext(b.Context(), testenv.PeerPython(b), args...)
		cmd.Stderr = b.Output()
		out, err := cmd.Output()
		if err != nil {
			b.Fatal(err)
		}
		peer, err := strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
		if err != nil {
			b.Fatal(err)
		}
		page.row("%d | %d | %d | %.3f | %.3f | %.1f", traces, samples, classes, ours, peer, peer/ours)
	}
	page.print(b, "Training LDA")
}

func saveArray[T float32 | byte](b *testing.B, values []T) string {
	var data bytes.Buffer
	path := filepath.Join(b.TempDir(), "values.npy")
	if err := errors.Join(npyio.Write(&data, values), os.WriteFile(path, data.Bytes(), 0o600)); err != nil {
		b.Fatal(err)
	}
	return path
}
