package campaign

import (
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/firmware"
)

// Key is a key that prints as stars, so that it cannot slip into a log.
type Key struct{ bytes []byte }

// UnmarshalText reads a key as people type one.
func (k *Key) UnmarshalText(text []byte) (err error) {
	k.bytes, err = tracefile.ParseHex(string(text))
	return err
}

// MarshalYAML writes the key out, for the campaign's own settings file.
func (k Key) MarshalYAML() (any, error) { return hex.EncodeToString(k.bytes), nil }

// Bytes returns the key itself.
func (k Key) Bytes() []byte { return slices.Clone(k.bytes) }

// Format implements fmt.Formatter.
func (Key) Format(f fmt.State, _ rune) { fmt.Fprint(f, "****") }

// key returns the campaign's key. Unset, it is a public one, for AES the example of FIPS 197, appendix A.
// One drawn from the seed would be given away by every report, which records the seed.
func (s *Settings) key(p primitive.Primitive) []byte {
	if s.Key != nil {
		return s.Key.bytes
	}
	examples := map[int]string{
		16: "2b7e151628aed2a6abf7158809cf4f3c",
		24: "8e73b0f7da0e6452c810f32b809079e562f8ead2522c6b7b",
		32: "603deb1015ca71be2b73aef0857d77811f352c073b6108d72d9810a30914dff4",
	}
	if key, _ := hex.DecodeString(examples[p.Sizes().Key]); len(key) > 0 {
		return key
	}
	return (&capture.Job{Scheme: capture.RandomKeys, Primitive: p}).Input(0).Key
}

// The values of campaign.direction.
const (
	encrypt = "encrypt"
	decrypt = "decrypt"
)

// A primitiveEntry makes what campaign.primitive names, and refuses settings that do not go with it.
type primitiveEntry struct {
	name string
	open func(*Settings) (primitive.Primitive, error)
}

// primitives lists them all. A new one is a type that implements primitive.Primitive, and a line here.
func primitives() []primitiveEntry {
	return []primitiveEntry{
		{"aes-128", openAES(16)},
		{"aes-192", openAES(24)},
		{"aes-256", openAES(32)},
		{"custom", openCustom},
	}
}

func openAES(keyBytes int) func(*Settings) (primitive.Primitive, error) {
	return func(s *Settings) (primitive.Primitive, error) {
		const onlyCustom = "applies to primitive: custom only"
		return aes.Cipher{KeyBytes: keyBytes, Decrypt: s.Direction == decrypt}, firstError(
			need("sizes", s.Sizes == primitive.Sizes{}, onlyCustom),
			need("known_answers", len(s.KnownAnswers) == 0, onlyCustom))
	}
}

func openCustom(s *Settings) (primitive.Primitive, error) {
	err := firstError(
		need("direction", s.Direction == encrypt, "applies to AES only: a custom primitive calls cipher_run"),
		need("firmware", !s.OnBoard(),
			"cannot be board for primitive: custom, whose reference is its image in the emulator"),
	)
	if err != nil {
		return nil, err
	}
	return firmware.NewCustom(s.Sizes, s.KnownAnswers)
}

// newPrimitive returns what the campaign measures. A custom one has no reference until its firmware is loaded.
func (s *Settings) newPrimitive() (primitive.Primitive, error) {
	var names []string
	for _, entry := range primitives() {
		if entry.name == s.Primitive {
			return entry.open(s)
		}
		names = append(names, entry.name)
	}
	return nil, oneOf("primitive", names, s.Primitive)
}

func (s *Settings) validatePrimitive() error {
	p, err := s.newPrimitive()
	if err != nil || s.Key == nil {
		return err
	}
	return need("key", len(s.Key.bytes) == p.Sizes().Key,
		fmt.Sprintf("has %d bytes, and %s takes %d: mend it, or set campaign.primitive", len(s.Key.bytes), p.Name(),
			p.Sizes().Key))
}
