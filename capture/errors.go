package capture

import "errors"

// ErrInput matches every error that the user can mend by giving other input:
// a setting, a flag, a file. Commands exit with status 2 on it.
var ErrInput = errors.New("bad input")

// BadInput marks err as ErrInput without changing its text.
func BadInput(err error) error {
	if err == nil {
		return nil
	}
	return inputError{err}
}

type inputError struct{ error }

func (e inputError) Unwrap() error      { return e.error }
func (inputError) Is(target error) bool { return target == ErrInput }

// SettingError is what a settings struct's Validate method returns. The config
// package prefixes the struct's own place and adds the file and line.
type SettingError struct {
	Key     string // YAML name within the struct, dotted if nested
	Problem string // what is wrong and what would be right; never a key's value
}

func (e *SettingError) Error() string { return e.Key + ": " + e.Problem }

// Is makes a SettingError match ErrInput.
func (*SettingError) Is(target error) bool { return target == ErrInput }

// Errors by which drivers say why a batch failed. Acquisition discards the
// batch, counts it under the matching Reason, recovers and tries again; any
// other error ends it.
var (
	// ErrTrigger means that the scope did not see exactly the triggers that it was armed for.
	ErrTrigger = errors.New("missed trigger")
	// ErrLink means that the target's reply was missing, short or garbled, or its port is gone.
	ErrLink = errors.New("target link failed")
	// ErrCiphertext means that the target answered, but not with what the host's AES gives.
	ErrCiphertext = errors.New("wrong ciphertext")
	// ErrScope means that the scope stopped answering or was unplugged.
	ErrScope = errors.New("scope failed")
)

func isFault(err error) bool {
	return errors.Is(err, ErrTrigger) || errors.Is(err, ErrLink) || errors.Is(err, ErrCiphertext) || errors.Is(err, ErrScope)
}
