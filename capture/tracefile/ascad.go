package tracefile

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/leakloop/leakloop/capture/tracefile/hdf5"
)

// The groups of an ASCAD file, as Options.Group names them.
const (
	GroupProfiling = "profiling"
	GroupAttack    = "attack"
)

const (
	hdf5Magic   = "\x89HDF\r\n\x1a\n"
	fieldLabels = "labels"
)

// ascadPath returns the HDF5 name of an ASCAD group.
func ascadPath(group string) string { return strings.ToUpper(group[:1]) + group[1:] + "_traces" }

// hdf5Set is an HDF5 file being opened. ASCAD and .ets differ only in where their arrays are.
type hdf5Set struct {
	*hdf5.File
	name string
	// What the chosen group holds, by the name of each dataset, member or attribute.
	found  []candidate
	unread []string
	set    *File
}

func (r *reader) openHDF5(name string, matlab bool) (*File, error) {
	file, err := hdf5.Open(name)
	if errors.Is(err, hdf5.ErrNoLibrary) {
		return nil, fmt.Errorf("%s: %w", name, err)
	} else if err != nil {
		return nil, fmt.Errorf("%s is damaged or still being written: %w", name, err)
	}
	r.closers = append(r.closers, file)
	f := newFile("HDF5", nil)
	h := &hdf5Set{File: file, name: name, set: f}
	top, err := h.List("/")
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	for _, group := range []string{GroupAttack, GroupProfiling} {
		if slices.Contains(top, hdf5.Entry{Name: ascadPath(group), Group: true}) {
			f.Groups = append(f.Groups, group)
		}
	}
	root := "/"
	if len(f.Groups) > 0 {
		f.Format, f.Group = "ASCAD HDF5", cmp.Or(strings.TrimSuffix(strings.ToLower(r.Group), "_traces"), f.Groups[0])
		if r.Group == "" && r.Profile {
			f.Group = f.Groups[len(f.Groups)-1]
		}
		if !slices.Contains(f.Groups, f.Group) {
			return nil, fmt.Errorf("%s has no group %q: give --group %s", name, r.Group, strings.Join(f.Groups, " or "))
		}
		root += ascadPath(f.Group)
		for _, e := range top {
			if !e.Group || !slices.ContainsFunc(f.Groups, func(g string) bool { return ascadPath(g) == e.Name }) {
				h.unread = append(h.unread, printable("/"+e.Name))
			}
		}
	} else if slices.Contains(top, hdf5.Entry{Name: "metadata", Group: true}) {
		f.Format = "eShard .ets"
	}
	if err := h.collect(root); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if matlab {
		f.Format = "MATLAB 7.3"
	}
	for i, c := range h.found {
		if c.word == "metadata" && c.err != nil {
			return nil, c.err
		}
		if matlab && c.err == nil { // it stores columns where others store rows
			h.found[i].array = c.array.transposed()
		}
	}
	f.Unread, f.checkedInParts = h.unread, true
	return f, r.assemble(f, name, h.found, "dataset in "+root)
}

// collect gathers the datasets and attributes of a group, and of the metadata group within it.
func (h *hdf5Set) collect(group string) error {
	entries, err := h.List(group)
	if err != nil {
		return err
	}
	for _, e := range entries {
		switch inner := path.Join(group, e.Name); {
		case !e.Group:
			h.collectDataset(inner)
		case e.Name == "metadata" && path.Base(group) != e.Name:
			if err := h.collect(inner); err != nil {
				return err
			}
		default:
			h.unread = append(h.unread, printable(inner))
		}
	}
	attributes, err := h.Attributes(group)
	for _, a := range attributes {
		label := printable("attribute " + a.Name)
		if len(a.Data) == 0 {
			h.unread = append(h.unread, label)
			continue
		}
		value := inMemory(h.name+": "+label, dtype{a.Kind, a.Size}, len(a.Data)/a.Size, a.Data)
		if !h.set.takeMark(a.Name, value) {
			h.found = append(h.found, candidate{word: a.Name, label: label, array: value, common: true})
		}
	}
	return err
}

func (h *hdf5Set) collectDataset(dataset string) {
	tables, err := h.Tables(dataset)
	if err != nil {
		label := printable(dataset)
		h.found = append(h.found, candidate{word: path.Base(dataset), label: label,
			err: fmt.Errorf("%s: %s: %w", h.name, label, err)})
	}
	for _, t := range tables {
		c := candidate{word: cmp.Or(t.Name, path.Base(dataset)), label: printable(path.Join(dataset, t.Name))}
		name := h.name + ": " + c.label
		if t.Size == 0 {
			c.err = fmt.Errorf("%s %w in one or two dimensions", name, errNotNumbers)
		} else {
			c.array = newArray(name, dtype{t.Kind, t.Size}, t.Rows, t.Width, func(w window, dst []byte) error {
				if err := t.Read(w.row, w.rows, w.col, w.cols, dst); err != nil {
					return badf("%s is damaged: %w", name, err)
				}
				return nil
			})
		}
		h.found = append(h.found, c)
	}
}

// ascadWriter writes one group of an ASCAD file.
type ascadWriter struct {
	traces, labels, metadata *hdf5.Table
	labelsAt                 int // among the columns; 0 without labels
	written                  int
}

func createASCADGroup(file *hdf5.File, group string, rows int, columns []column, marks []mark) (w *ascadWriter, err error) {
	root := "/" + ascadPath(group)
	if err := file.CreateGroup(root); err != nil {
		return nil, err
	}
	for _, m := range marks {
		if err := file.SetAttribute(root, m.name, m.value); err != nil {
			return nil, err
		}
	}
	w = new(ascadWriter)
	var members []hdf5.Column
	for i, c := range columns {
		number := hdf5.Number{Kind: c.kind, Size: c.size}
		switch {
		case i == 0:
			w.traces, err = file.CreateTable(root+"/traces", rows, hdf5.Column{Number: number, Width: c.cols})
		case c.name == fieldLabels && c.cols == 1:
			w.labelsAt = i
			w.labels, err = file.CreateTable(root+"/labels", rows, hdf5.Column{Number: number})
		default:
			members = append(members, hdf5.Column{Name: c.name, Number: number, Width: c.cols})
		}
		if err != nil {
			return nil, err
		}
	}
	if len(members) > 0 {
		w.metadata, err = file.CreateTable(root+"/metadata", rows, members...)
	}
	return w, err
}

func (w *ascadWriter) put(n int, rows [][]byte) error {
	err, members := w.traces.Write(w.written, n, rows[0]), rows[1:]
	if w.labels != nil {
		err = errors.Join(err, w.labels.Write(w.written, n, rows[w.labelsAt]))
		members = slices.Concat(rows[1:w.labelsAt], rows[w.labelsAt+1:])
	}
	if w.metadata != nil {
		err = errors.Join(err, w.metadata.Write(w.written, n, interleave(nil, n, members)))
	}
	w.written += n
	return err
}
