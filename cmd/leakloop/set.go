package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/leakloop/leakloop/capture/tracefile"
)

// setFlags are the flags of every command that takes a SET.
type setFlags struct {
	cmd     *cobra.Command
	options tracefile.Options
	key     *string // parsed on opening, because a flag's own error would repeat it
	// bothGroups says that the command goes on to take an ASCAD file's profiling traces too.
	bothGroups bool
	// whole keeps the traces that no analysis should see, and only names them.
	whole bool
	// presume puts off the search for faulty traces; see tracefile.File.Presume.
	presume bool
}

func addSetFlags(cmd *cobra.Command) *setFlags {
	s := &setFlags{cmd: cmd}
	o, flags := &s.options, cmd.Flags()
	flags.Func("key", "the key of every trace, as `HEX` digits", func(text string) error {
		s.key = &text
		return nil
	})
	flags.StringVar(&o.Keys, "keys", "", ".npy or hex text `FILE` with one key, or one for each trace")
	flags.StringVar(&o.Plaintexts, "plaintext", "", ".npy or hex text `FILE` with each trace's plaintext")
	flags.StringVar(&o.Ciphertexts, "ciphertext", "", ".npy or hex text `FILE` with each trace's ciphertext")
	flags.StringVar(&o.Primitive, "primitive", "",
		"`NAME` of what ran: aes-128, aes-192, aes-256 or custom (default by the key's length)")
	flags.StringVar(&o.Direction, "direction", "",
		"`WAY` it ran: encrypt or decrypt (default as the key and texts show)")
	flags.Var(&o.Traces, "traces", "take traces A up to but excluding B, counting from 0")
	flags.Var(&o.Samples, "samples", "take samples A up to but excluding B, counting from 0")
	flags.StringVar(&o.Group, "group", "", "`NAME` of the group of an ASCAD file: profiling or attack")
	flags.StringVar(&o.Channel, "channel", "", "`NAME` of the channel of a scope's exports, such as B or C2")
	flags.Float64Var(&o.SamplesPerCycle, "samples-per-cycle", 0,
		"`N` samples in a CPU cycle, where the set does not say")
	return s
}

// open opens the SET at path as the flags say, and tells the user of any choice made. Close the result.
func (s *setFlags) open(c *console, path string) (*tracefile.File, error) {
	options := s.options
	if s.key != nil {
		key, err := tracefile.ParseHex(*s.key)
		if err != nil {
			return nil, fmt.Errorf("--key: %w", err)
		}
		options.KeyBytes = key
	}
	return s.openWith(c, path, options)
}

// onlyByte returns the byte that the command's --byte names, if it names just one.
func (s *setFlags) onlyByte() *int {
	flag := s.cmd.Flags().Lookup("byte")
	if flag == nil || !flag.Changed {
		return nil
	}
	position, err := strconv.Atoi(strings.Trim(flag.Value.String(), "[]"))
	if err != nil || position < 0 || position > 15 {
		return nil
	}
	return &position
}

// addByteFlag is for a command that has no other use for --byte.
func (s *setFlags) addByteFlag() {
	s.cmd.Flags().Int("byte", 0, "the place `N`, from 0 to 15, of texts and keys that have a single byte")
}

// screen leaves faulty traces out of set, or only notes them.
func (s *setFlags) screen(c *console, set *tracefile.File) error {
	if s.presume {
		return set.Presume(s.cmd.Context())
	}
	return c.showShare("checking", func(progress func(float64)) error {
		if !s.whole {
			return set.Screen(s.cmd.Context(), progress)
		}
		faults, err := set.Survey(s.cmd.Context(), progress)
		for _, fault := range faults {
			set.Notes = append(set.Notes, fault.String()+"; kept here, and left out by every analysis")
		}
		return err
	})
}

// openProfile opens a second SET, for profiling. Of the flags, only those about samples and the primitive apply to it.
func (s *setFlags) openProfile(c *console, path string) (*tracefile.File, error) {
	o := s.options
	return s.openWith(c, path, tracefile.Options{
		Profile: true, Samples: o.Samples, Channel: o.Channel, SamplesPerCycle: o.SamplesPerCycle,
		Primitive: o.Primitive, Direction: o.Direction,
	})
}

func (s *setFlags) openWith(c *console, path string, options tracefile.Options) (*tracefile.File, error) {
	options.Byte = s.onlyByte()
	set, err := tracefile.Open(path, options)
	if err != nil {
		return nil, err
	}
	if err := s.screen(c, set); err != nil {
		return nil, errors.Join(err, set.Close())
	}
	for _, note := range set.Notes {
		fmt.Fprintln(c.stderr, "note:", note)
	}
	if len(set.Groups) > 1 && options.Group == "" && !options.Profile && !s.bothGroups {
		fmt.Fprintln(c.stderr, "note: taking the attack traces; --group profiling takes the others")
	}
	return set, nil
}
