// Package config composes the settings that each package owns, and reads them
// from YAML and --set flags with errors that say where and what.
package config

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"gopkg.in/yaml.v3"

	"github.com/leakloop/leakloop/daemon/campaign"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/drivers"
	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/internal/errs"
)

// MaxBytes bounds a settings file; the longest example is a hundredth of it.
const MaxBytes = 1 << 20

// Settings is a whole settings file.
type Settings struct {
	Bench    drivers.Settings  `yaml:"bench"`
	Campaign campaign.Settings `yaml:"campaign"`
}

// Defaults returns the settings of the simulated bench and a short campaign.
func Defaults() Settings { return Settings{drivers.Defaults(), campaign.Defaults()} }

// Load lays a local file, if path is not empty, and then KEY=VALUE overrides over the defaults.
func Load(path string, sets []string) (Settings, error) {
	d, err := load(path, sets)
	return d.settings, err
}

func load(path string, sets []string) (*decoder, error) {
	text, err := read(path)
	if err != nil {
		return new(decoder), err
	}
	return decode(Defaults(), fileOrigin(path), text, sets)
}

func fileOrigin(path string) origin { return origin{name: path, lines: true, dir: filepath.Dir(path)} }

func read(path string) (text []byte, err error) {
	if path == "" {
		return nil, nil
	}
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		text, err = io.ReadAll(io.LimitReader(file, MaxBytes+1))
	}
	if err != nil {
		return nil, refusal(fmt.Errorf("read settings: %w", err), filepath.Dir(path))
	}
	return text, nil
}

// lastStored starts the last line of a campaign.yaml of any format. A cut within that line leaves no valid value.
const lastStored = "\n    tvla_clean:"

// LoadStored reads the settings that Marshal wrote to a campaign's folder. What is missing from
// those was lost, so unlike Load it does not let the defaults stand in.
func LoadStored(folder result.Folder) (Settings, error) {
	path := folder.SettingsPath()
	text, err := read(path)
	if err != nil {
		return Settings{}, err
	}
	d, err := decode(Defaults(), fileOrigin(path), text, nil)
	if !bytes.Contains(text, []byte(lastStored)) {
		err = errs.BadInputf(
			"%s was cut short, so some of the campaign's settings are lost: restore it, or start a new campaign", path)
	}
	return d.settings, err
}

// Request lays settings that came over the network on base. It takes the campaign
// section alone, and nothing in it that names a file on this host. Upload, if not empty, is
// where the firmware that came with them was saved; it is built confined.
func Request(base Settings, text []byte, sets []string, upload string) (Settings, error) {
	if upload != "" {
		base.Campaign.Build = firmware.Build{} // it describes the daemon's own firmware
	}
	d, err := decode(base, origin{name: "settings", lines: true, remote: true, uploaded: upload != ""}, text, sets)
	if upload != "" {
		d.settings.Campaign.Firmware, d.settings.Campaign.Confine = upload, true
	}
	return d.settings, err
}

// BenchDigest is the same for equal bench settings, and tells nothing else of them.
func BenchDigest(bench drivers.Settings) (string, error) {
	text, err := yaml.Marshal(bench)
	return fmt.Sprintf("%x", sha256.Sum256(text)), err
}

// Marshal writes settings as a file that Load reads back from dir. It holds the key.
// Firmware inside dir is named relative to it, so that the folder can move.
func Marshal(s Settings, dir string) ([]byte, error) {
	if dir, err := filepath.Abs(dir); err == nil {
		if inside, ok := strings.CutPrefix(s.Campaign.Firmware, dir+"/"); ok {
			s.Campaign.Firmware = "./" + inside
		}
	}
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := encoder.Encode(s)
	return text.Bytes(), err
}

// Differences returns the dotted names of the settings in which a and b differ.
func Differences(a, b Settings) (names []string) {
	others := fields(&b)
	for i, f := range fields(&a) {
		x, y := f.value, others[i].value
		bothEmpty := x.Kind() == reflect.Slice && x.Len()+y.Len() == 0
		if !f.section && !bothEmpty && !reflect.DeepEqual(x.Interface(), y.Interface()) {
			names = append(names, f.name)
		}
	}
	return names
}

func decode(s Settings, from origin, text []byte, sets []string) (*decoder, error) {
	d := &decoder{s, map[string]string{}}
	err := d.document(from, text)
	flag := origin{name: "--set", remote: from.remote, uploaded: from.uploaded}
	if from.remote {
		flag.name = "" // a form's field, which the setting's own name points to
	}
	for i := 0; err == nil && i < len(sets); i++ {
		err = d.override(flag, sets[i])
	}
	if err == nil {
		err = errors.Join(d.locate("bench", d.settings.Bench.Validate()),
			d.locate("campaign", d.settings.Campaign.Validate()))
	}
	return d, refusal(err, from.dir)
}

func (d *decoder) document(from origin, text []byte) error {
	if len(text) > MaxBytes {
		return fmt.Errorf("%s is over %d bytes, too large for settings", from.name, MaxBytes)
	}
	parser := yaml.NewDecoder(bytes.NewReader(text))
	for first := true; ; first = false {
		var document yaml.Node
		switch err := parser.Decode(&document); {
		case errors.Is(err, io.EOF) && first && from.name != "" && !from.remote:
			// What a failed export leaves must not pass for a campaign that asks nothing.
			return fmt.Errorf("%s holds no settings: fill it in, or leave it out to run the defaults", from.name)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && strings.Contains(err.Error(), "anchor"):
			// The parser's words would repeat the anchor's name.
			return fmt.Errorf(
				"%s: a value starts with *, which YAML takes for a reference: remove the star, or quote the value",
				from.name)
		case err != nil:
			return fmt.Errorf(
				"%s: %w (indent with spaces, not tabs; put a plain space after each colon, and a # before a title)",
				from.name, err)
		}
		root := document.Content[0]
		if !first && root.Tag != "!!null" {
			return fmt.Errorf("%s: a second YAML document starts here: keep one", from.at(root))
		}
		if err := d.mapping(from, "", root); err != nil {
			return err
		}
	}
}

// override applies one KEY=VALUE. The value is plain text, or a list in brackets.
func (d *decoder) override(from origin, set string) error {
	name, text, ok := strings.Cut(set, "=")
	if !ok {
		return errorAt(from.name, "%s: write KEY=VALUE, as in campaign.traces=5000", shown(set))
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Value: strings.TrimSpace(text)}
	if node.Value == "" || node.Value == "null" {
		node.Tag = "!!null"
	}
	var list yaml.Node
	if strings.HasPrefix(node.Value, "[") && yaml.Unmarshal([]byte(text), &list) == nil {
		node = list.Content[0]
	}
	return d.entry(from, strings.TrimSpace(name), from.name, node)
}

// locate adds to a validation error the section, and the place where the setting was given.
func (d *decoder) locate(section string, err error) error {
	setting, ok := errors.AsType[*errs.SettingError](err)
	if !ok {
		return err
	}
	name := join(section, setting.Key)
	return errorAt(d.places[name], "%s: %s", name, setting.Problem)
}
