package tracefile

import (
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/leakloop/leakloop/capture"
)

// ParseKey reads an AES-128 key or block: 32 hex digits in either case, perhaps quoted or in brackets,
// with 0x, and with spaces, commas, colons or dashes between bytes. Its errors never repeat the text.
func ParseKey(text string) (capture.Block, error) {
	block, err := parseBlock(text)
	return block, capture.BadInput(err)
}

var errNotHex = errors.New("want 32 hex digits, and it has a character that is not one")

func parseBlock(text string) (block capture.Block, err error) {
	words := strings.FieldsFunc(strings.ToLower(text), func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune(`,;:-_|"'“”‘’[]{}()`+"\ufeff\u200b", r)
	})
	var digits []byte
	odd := false
	for _, word := range words {
		word, marked := strings.CutPrefix(strings.ReplaceAll(word, `\x`, ""), "0x")
		if marked && len(word) == 1 && len(words) == len(block) { // as Python's hex() prints a byte
			digits = append(digits, '0')
		} else if len(word)%2 != 0 {
			odd = true
		}
		if word == "" || strings.Trim(word, "0123456789abcdef") != "" {
			return block, errNotHex
		}
		digits = append(digits, word...)
	}
	switch {
	case len(digits) != 2*len(block):
		return block, fmt.Errorf("want 32 hex digits (16 bytes), and it has %d", len(digits))
	case odd:
		return block, errors.New("want two hex digits for each of 16 bytes, and a byte has one or three")
	}
	_, err = hex.Decode(block[:], digits)
	return block, err
}
