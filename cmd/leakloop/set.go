package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/leakloop/leakloop/capture/tracefile"
)

// setFlags are the flags of every command that takes a SET.
type setFlags struct {
	options tracefile.Options
	key     string // parsed on opening, because a flag's own error would repeat it
}

func addSetFlags(cmd *cobra.Command) *setFlags {
	s := new(setFlags)
	o, flags := &s.options, cmd.Flags()
	flags.StringVar(&s.key, "key", "", "the key of every trace, as 32 `HEX` digits")
	flags.StringVar(&o.Keys, "keys", "", ".npy or hex text `FILE` with one key, or one for each trace")
	flags.StringVar(&o.Plaintexts, "plaintext", "", ".npy or hex text `FILE` with each trace's plaintext")
	flags.StringVar(&o.Ciphertexts, "ciphertext", "", ".npy or hex text `FILE` with each trace's ciphertext")
	flags.Var(&o.Traces, "traces", "take traces A up to but excluding B, counting from 0")
	flags.Var(&o.Samples, "samples", "take samples A up to but excluding B, counting from 0")
	flags.StringVar(&o.Group, "group", "", "`NAME` of the group of an ASCAD file: profiling or attack")
	flags.StringVar(&o.Channel, "channel", "", "`LETTER` of the channel of a PicoScope export")
	flags.Float64Var(&o.SamplesPerCycle, "samples-per-cycle", 0, "`N` samples in a CPU cycle, where the set does not say")
	return s
}

// open opens the SET at path as the flags say, and tells the user of any choice made. Close the result.
func (s *setFlags) open(c *console, path string) (*tracefile.File, error) {
	options := s.options
	if s.key != "" {
		key, err := tracefile.ParseKey(s.key)
		if err != nil {
			return nil, fmt.Errorf("--key: %w", err)
		}
		options.Key = &key
	}
	set, err := tracefile.Open(path, options)
	if err != nil {
		return nil, err
	}
	for _, note := range set.Notes {
		fmt.Fprintln(c.stderr, "note:", note)
	}
	return set, nil
}
