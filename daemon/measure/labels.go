package measure

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
)

// keyBytes is the size of a round key, and so the number of labels for each value of AES.
const keyBytes = 16

// EveryPosition lists the bytes of a round key.
func EveryPosition() []int { return []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} }

// secretLabels are the values that one key byte decides: the first S-box's output and input, and the last
// one's input. Under random keys each is independent of the plaintext and of the ciphertext, so code that
// handles only those cannot be blamed.
func secretLabels() []stats.Label {
	return slices.Concat(stats.FirstSboxOutput.Labels(stats.Weight), stats.FirstSboxInput.Labels(stats.Weight),
		stats.LastSboxInput.Labels(stats.Weight))
}

// textLabels cover code that handles the first 32 bytes of a text by the byte, and code that does by the word.
func textLabels(size int, text func(*capture.Batch) *capture.Column) []stats.Label {
	size = min(size, 32)
	labels := stats.ByteLabels(stats.Weight, size, text)
	for word := range size / 4 {
		labels = append(labels, stats.Label{Classes: 9, Of: func(b *capture.Batch, i int) byte {
			// Weights far from 16 are rare, so the ends are pooled.
			weight := bits.OnesCount32(binary.LittleEndian.Uint32(text(b).Row(i)[4*word:]))
			return byte(min(max(weight, 12), 20) - 12)
		}})
	}
	return labels
}
