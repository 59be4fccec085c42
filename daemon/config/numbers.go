package config

import (
	"fmt"
	"math"
	"math/big"
	"reflect"
	"regexp"
	"strconv"
	"strings"
)

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on":
		return true, nil
	case "false", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%s is neither true nor false", shown(text))
}

// parseFloat takes a decimal point or, where it cannot be a thousands separator, a decimal comma.
func parseFloat(text string) (float64, error) {
	if regexp.MustCompile(`^[-+]?[1-9]\d{0,2},\d{3}$`).MatchString(text) {
		return 0, fmt.Errorf("%s could mean thousands or decimals: write %s or %s",
			text, strings.ReplaceAll(text, ",", ""), strings.ReplaceAll(text, ",", "."))
	}
	value, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
	if err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
		return 0, fmt.Errorf("%s is not a number such as 2.5", shown(text))
	}
	return value, nil
}

// parseInteger takes decimal and 0x numbers, groups of thousands, and exponents such as 1e6.
func parseInteger(target reflect.Value, text string) error {
	digits := text
	switch {
	case regexp.MustCompile(`^[1-9]\d{0,2}\.\d{3}$`).MatchString(text):
		return fmt.Errorf("%s could mean thousands or decimals: write %s or %s",
			text, strings.ReplaceAll(text, ".", ""), text[:len(text)-4])
	case regexp.MustCompile(`^[1-9]\d{0,2}([,._'\pZ]\d{3})+$`).MatchString(text):
		digits = regexp.MustCompile(`\D`).ReplaceAllString(text, "")
	}
	number := regexp.MustCompile(`^[-+]?(0x[[:xdigit:]]{1,16}|\d{1,20}(\.\d{1,20})?([eE]\+?\d\d?)?)$`)
	value, ok := new(big.Rat), number.MatchString(digits)
	if ok {
		_, ok = value.SetString(digits)
	}
	if !ok || !value.IsInt() {
		return fmt.Errorf("%s is not a whole number", shown(text))
	}
	switch n := value.Num(); {
	case target.CanInt() && n.IsInt64() && !target.OverflowInt(n.Int64()):
		target.SetInt(n.Int64())
	case target.CanUint() && n.IsUint64() && !target.OverflowUint(n.Uint64()):
		target.SetUint(n.Uint64())
	default:
		return fmt.Errorf("%s is out of range", shown(text))
	}
	return nil
}
