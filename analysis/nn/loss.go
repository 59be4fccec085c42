package nn

import (
	"math"
	"slices"

	"github.com/leakloop/leakloop/analysis/kernel"
)

// exponentials sets dst to e to the power of each logit less the largest of its row.
func exponentials(dst, logits []float32, classes int) {
	for at := 0; at < len(logits); at += classes {
		row, out := logits[at:at+classes], dst[at:at+classes]
		top := kernel.Max(row)
		for c, v := range row {
			out[c] = v - top
		}
	}
	kernel.Exp(dst[:len(logits)], dst)
}

// Softmax sets dst to the class probabilities, for each row of logits. Dst may be logits.
func Softmax(dst, logits []float32, classes int) {
	exponentials(dst, logits, classes)
	for row := range slices.Chunk(dst[:len(logits)], classes) {
		kernel.Scale(row, row, 1/kernel.Sum(row))
	}
}

// CrossEntropy returns the mean of -ln softmax(row)[label] over the rows of logits,
// one row for each label, and fills gradient with its derivative. A row counts
// for 60 nats or so at most.
func CrossEntropy(gradient, logits []float32, labels []byte) float64 {
	classes, share := len(logits)/len(labels), 1/float32(len(labels))
	exponentials(gradient, logits, classes)
	loss, product := 0.0, 1.0
	for i, label := range labels {
		row := gradient[i*classes:][:classes]
		inverse := 1 / kernel.Sum(row)
		// One logarithm serves many rows.
		product *= float64(row[label] * inverse)
		if product < 1e-250 {
			loss, product = loss-math.Log(product), 1
		}
		kernel.Scale(row, row, inverse*share)
		row[label] -= share
	}
	return (loss - math.Log(product)) / float64(len(labels))
}

// LogSoftmax sets dst to the natural logarithms of the class probabilities, for
// each row of logits. None is below about -60. Dst may be logits.
func LogSoftmax(dst, logits []float32, classes int) {
	Softmax(dst, logits, classes)
	kernel.Log(dst[:len(logits)], dst)
}
