package capture

import (
	"crypto/aes"
	"encoding/binary"
	"math/bits"
	"time"
)

// Scheme says how the inputs of a job's encryptions are chosen.
type Scheme uint8

// The bits of a Scheme. With none set, the key is fixed and plaintexts are random.
const (
	// RandomKeys draws a key for each encryption.
	RandomKeys Scheme = 1 << iota
	// FixedVsRandom gives half of the encryptions, chosen by coin, Job.Fixed as their plaintext.
	FixedVsRandom
)

// Job describes a numbered series of encryptions. Host and firmware derive the
// inputs of encryption i from it alone, so a series can be cut into batches
// anywhere, repeated after a fault and resumed after a crash.
type Job struct {
	Scheme Scheme
	Seed   Seed
	Key    Block
	Fixed  Block
	// WholeCall raises the trigger for the whole call, ignoring the cipher's own marks.
	WholeCall bool
	// Pool is the number of copies of the cipher in the image; 0 for an image that we did not build.
	Pool int
	// Spacing is the least time from the start of one encryption to the next, so
	// that no trigger falls into the window of the one before.
	Spacing time.Duration
}

// Input is what one encryption of a job starts from.
type Input struct {
	Plaintext, Key Block
	Fixed          bool
	// Noise is the state of the xoshiro128** generator behind the firmware's leakloop_random.
	Noise [4]uint32
	// Copy is the member of the pool that the first word of that generator picks.
	Copy uint16
}

// Input derives encryption index. Each field comes from one block of
// Philox4x32-10 (Salmon et al., SC 2011) keyed by the seed, low word first, with
// the counter {index, lane, 0, 0}: lane 0 gives the plaintext, 1 the key, 2 the
// noise state, and the lowest bit of lane 3 the coin. Words are little-endian.
func (j *Job) Input(index int) Input {
	lane := func(n uint32) [4]uint32 { return philox([4]uint32{uint32(index), n}, j.Seed) }
	in := Input{Plaintext: wordsToBlock(lane(0)), Key: j.Key, Noise: lane(2)}
	if j.Scheme&RandomKeys != 0 {
		in.Key = wordsToBlock(lane(1))
	}
	if j.Scheme&FixedVsRandom != 0 && lane(3)[0]&1 != 0 {
		in.Plaintext, in.Fixed = j.Fixed, true
	}
	firstWord := bits.RotateLeft32(in.Noise[1]*5, 7) * 9
	in.Copy = uint16(uint64(firstWord) * uint64(j.Pool) >> 32)
	return in
}

// Label fills in everything but the samples of b, for the encryptions starting at
// first. The ciphertexts are the host's: what a correct target must have computed.
func (j *Job) Label(first int, b *Batch) {
	b.HasPlaintext, b.HasCiphertext, b.HasKey = true, true, true
	b.HasGroup, b.HasCopy = j.Scheme&FixedVsRandom != 0, j.Pool > 0
	for i := range b.Len() {
		in := j.Input(first + i)
		b.Plaintext[i], b.Key[i], b.Copy[i] = in.Plaintext, in.Key, in.Copy
		b.Ciphertext[i] = Encrypt(in.Key, in.Plaintext)
		b.Flags[i] &^= Fixed
		if in.Fixed {
			b.Flags[i] |= Fixed
		}
	}
}

// Encrypt is the host's AES-128.
func Encrypt(key, plaintext Block) (ciphertext Block) {
	cipher, _ := aes.NewCipher(key[:]) // fails only on a key of another length
	cipher.Encrypt(ciphertext[:], plaintext[:])
	return ciphertext
}

// Digest condenses a batch's ciphertexts as the firmware does: four words that
// start at zero, each updated as d = rotl(d, 5)*0x9E3779B1 + w, with the matching
// little-endian word w of every ciphertext. Each step is a bijection, so one wrong
// ciphertext always shows, and so, in practice, does a wrong order or count.
func Digest(ciphertexts []Block) Block {
	var d [4]uint32
	for _, c := range ciphertexts {
		for w := range d {
			d[w] = bits.RotateLeft32(d[w], 5)*0x9E3779B1 + binary.LittleEndian.Uint32(c[4*w:])
		}
	}
	return wordsToBlock(d)
}

func philox(x [4]uint32, key Seed) [4]uint32 {
	k0, k1 := uint32(key), uint32(key>>32)
	for range 10 {
		hi0, lo0 := bits.Mul32(0xD2511F53, x[0])
		hi1, lo1 := bits.Mul32(0xCD9E8D57, x[2])
		x = [4]uint32{hi1 ^ x[1] ^ k0, lo1, hi0 ^ x[3] ^ k1, lo0}
		k0, k1 = k0+0x9E3779B9, k1+0xBB67AE85
	}
	return x
}

func wordsToBlock(words [4]uint32) (b Block) {
	for i, w := range words {
		binary.LittleEndian.PutUint32(b[4*i:], w)
	}
	return b
}
