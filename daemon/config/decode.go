package config

import (
	"encoding"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"gopkg.in/yaml.v3"
)

// origin is where some settings came from.
type origin struct {
	name   string // a file, or a flag
	lines  bool   // whether line numbers mean anything
	dir    string // what relative paths are relative to
	remote bool   // a request over the network, which may name nothing on this host
	// uploaded says that firmware came with the request, so the path that it had on the client does not matter.
	uploaded bool
}

func (o origin) at(node *yaml.Node) string {
	if o.lines {
		return fmt.Sprintf("%s:%d", o.name, node.Line)
	}
	return o.name
}

// decoder lays YAML over a Settings, and remembers where each value was given.
type decoder struct {
	settings Settings
	places   map[string]string // by dotted name
}

// mapping decodes the entries of a section; the empty name is the top level.
func (d *decoder) mapping(from origin, section string, node *yaml.Node) error {
	if node.Tag == "!!null" {
		return nil
	}
	if node.Kind != yaml.MappingNode {
		return fmt.Errorf("%s: expected lines of the form \"name: value\", with a space after the colon%s",
			from.at(node), under(section))
	}
	seen := map[string]int{}
	for entry := range slices.Chunk(node.Content, 2) {
		key, value := entry[0], entry[1]
		if first, twice := seen[key.Value]; twice {
			return fmt.Errorf("%s: %s is already set on line %d: keep one", from.at(key), shown(key.Value), first)
		}
		seen[key.Value] = key.Line
		if err := d.entry(from, join(section, key.Value), from.at(key), value); err != nil {
			return err
		}
	}
	return nil
}

// entry decodes the setting or section with a dotted name.
func (d *decoder) entry(from origin, name, place string, node *yaml.Node) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if from.remote && !strings.HasPrefix(name+".", "campaign.") {
		return errorAt(place, "a request may set only campaign:, not %s; the bench is set in the daemon's own file",
			shown(name))
	}
	all := fields(&d.settings)
	i := slices.IndexFunc(all, func(f field) bool { return f.name == name })
	if i < 0 {
		return errorAt(place, "there is no setting %s; the nearest is %s", shown(name), nearest(name, all))
	}
	if from.remote && !from.uploaded && strings.HasPrefix(name, buildSection+".") &&
		len(node.Content)+len(node.Value) > 0 {
		return errorAt(place, "%s applies to uploaded sources only: name their folder as campaign.firmware", name)
	}
	d.places[name] = place
	if all[i].section {
		return d.mapping(from, name, node)
	}
	if err := assign(from, all[i], all[i].value, node); err != nil {
		return errorAt(place, "%s: %w", name, err)
	}
	return nil
}

// assign stores node in target, which is f's value or a part of it.
func assign(from origin, f field, target reflect.Value, node *yaml.Node) error {
	if node.Tag == "!!null" && node.Value == "" {
		// A template whose variable was empty must not quietly drop a threshold or a key.
		return errors.New("has no value: give one or delete the line")
	}
	if target.Kind() == reflect.Pointer {
		if node.Tag == "!!null" {
			target.SetZero()
			return nil
		}
		target.Set(reflect.New(target.Type().Elem()))
		target = target.Elem()
	}
	if target.Kind() == reflect.Slice && target.Type().Elem().Kind() == reflect.Struct {
		return assignRecords(from, target, node)
	}
	items, err := scalars(node)
	if err != nil {
		return err
	}
	if parser, ok := target.Addr().Interface().(encoding.TextUnmarshaler); ok {
		return parser.UnmarshalText([]byte(strings.Join(items, " ")))
	}
	if target.Kind() != reflect.Slice {
		if node.Kind != yaml.ScalarNode {
			return errors.New("takes one value, not a list")
		}
		return parse(from, f, target, node.Value)
	}
	if node.Kind == yaml.ScalarNode {
		items = strings.FieldsFunc(node.Value, func(r rune) bool { return r == ',' || r == ';' || r == ' ' })
	}
	target.Set(reflect.MakeSlice(target.Type(), len(items), len(items)))
	for i, item := range items {
		if err := parse(from, f, target.Index(i), item); err != nil {
			return err
		}
	}
	return nil
}

// assignRecords stores a list whose entries have settings of their own.
func assignRecords(from origin, target reflect.Value, node *yaml.Node) error {
	if node.Kind != yaml.SequenceNode {
		return errors.New("takes a list: start each entry with a dash")
	}
	target.Set(reflect.MakeSlice(target.Type(), len(node.Content), len(node.Content)))
	for i, record := range node.Content {
		members := appendFields(nil, "", target.Index(i))
		if record.Kind != yaml.MappingNode {
			return fmt.Errorf("entry %d needs lines of the form \"name: value\", such as %s", i+1, members[0].name)
		}
		for entry := range slices.Chunk(record.Content, 2) {
			name := entry[0].Value
			k := slices.IndexFunc(members, func(f field) bool { return f.name == name })
			if k < 0 {
				return fmt.Errorf("entry %d has no %s; the nearest is %s", i+1, shown(name), nearest(name, members))
			}
			if err := assign(from, members[k], members[k].value, entry[1]); err != nil {
				return fmt.Errorf("entry %d: %s: %w", i+1, name, err)
			}
		}
	}
	return nil
}

// scalars returns the text of a value, or of each entry of a list.
func scalars(node *yaml.Node) (items []string, err error) {
	nodes := []*yaml.Node{node}
	if node.Kind == yaml.SequenceNode {
		nodes = node.Content
	}
	for _, item := range nodes {
		if item.Kind != yaml.ScalarNode {
			return nil, errors.New("takes a value, not further settings: check the indentation, or quote the value")
		}
		items = append(items, item.Value)
	}
	return items, nil
}

// parse reads text by the type of target, not by YAML's guess, which would take 010 for eight and a key for a number.
func parse(from origin, f field, target reflect.Value, text string) error {
	switch {
	case target.Type() == reflect.TypeFor[time.Duration]():
		duration, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
		if err != nil {
			return fmt.Errorf("%s is not a duration such as 250ms or 1.5s", shown(text))
		}
		target.SetInt(int64(duration))
	case target.Kind() == reflect.Bool:
		value, err := parseBool(text)
		target.SetBool(value)
		return err
	case target.CanFloat():
		value, err := parseFloat(text)
		target.SetFloat(value)
		return err
	case target.CanInt() || target.CanUint():
		return parseInteger(target, text)
	case f.isPath(text) && from.uploaded:
	case f.isPath(text) && from.remote:
		return fmt.Errorf("a request cannot name a path on the daemon's host: use one of %s, or upload it", f.pathTag)
	case f.isPath(text) && !filepath.IsAbs(text):
		path, err := filepath.Abs(filepath.Join(from.dir, text))
		target.SetString(path)
		return err
	default:
		target.SetString(text)
	}
	return nil
}

func join(section, name string) string { return strings.TrimPrefix(section+"."+name, ".") }

func under(section string) string {
	if section == "" {
		return "; a title needs a # before it"
	}
	return ", indented under " + section
}
