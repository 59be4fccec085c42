package capture

import (
	"crypto/sha256"
	"encoding/binary"
	"math/rand/v2"
)

// Seed is the root of a stream of randomness. Every random choice in a campaign
// derives from the campaign's seed by cycle, purpose and index, so no choice
// depends on timing or on how many others were made before it.
type Seed uint64

// Derive returns an independent seed for one purpose.
func (s Seed) Derive(purpose string, index int) Seed {
	message := binary.LittleEndian.AppendUint64(nil, uint64(s))
	message = binary.LittleEndian.AppendUint64(message, uint64(index))
	sum := sha256.Sum256(append(message, purpose...))
	return Seed(binary.LittleEndian.Uint64(sum[:]))
}

// Rand returns a generator started from s.
func (s Seed) Rand() *rand.Rand {
	return rand.New(rand.NewPCG(uint64(s), uint64(s.Derive("pcg stream", 0))))
}
