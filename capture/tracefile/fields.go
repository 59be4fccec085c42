package tracefile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode"
)

// A field is an array with a row for each trace. These are the ones that a
// capture.Batch has a place for, named as their files in a SET are.
const (
	fieldPlaintext  = "plaintext"
	fieldCiphertext = "ciphertext"
	fieldKey        = "key"
	fieldGroup      = "group" // 0 fixed, 1 random
	fieldCopy       = "copy"
	fieldClipped    = "clipped"
)

// fieldData holds the data bytes of a .trs file where some are unexplained.
const fieldData = "data"

func batchFields() []string {
	return []string{fieldPlaintext, fieldCiphertext, fieldKey, fieldGroup, fieldCopy, fieldClipped}
}

func blockFields() []string { return batchFields()[:3] }

func isBlock(field string) bool { return slices.Contains(blockFields(), field) }

// traceNames and aliases are what people call these arrays, best first.
func traceNames() []string {
	return []string{"traces", "trace_array", "trace", "waves", "wave", "samples", "leakages", "leakage", "power"}
}

func (fn Function) aliases(field string) []string {
	names := cmp.Or(map[string]string{
		fieldPlaintext:  "plaintext plaintexts plain_text plain plains pt pts ptext ptexts",
		fieldCiphertext: "ciphertext ciphertexts cipher_text cipher ciphers ct cts ctext ctexts",
		fieldKey:        "key keys keylist key_array knownkey known_key known_keys key_24 key_32",
		fieldGroup:      "group groups tvla_set_index",
	}[field], field)
	switch input, output := fn.texts(); field {
	case input:
		names += " textin textins textin_array text_in input inputs"
	case output:
		names += " textout textouts textout_array text_out output outputs"
	}
	return strings.Fields(names)
}

// fieldOf returns the field of a batch that a name stands for, or "".
func (fn Function) fieldOf(name string) string {
	for _, field := range batchFields() {
		if slices.Contains(fn.aliases(field), name) {
			return field
		}
	}
	return ""
}

// namesAField reports whether a file is named like a field, and so does not hold traces.
func namesAField(file string) bool { return Function{}.fieldOf(fieldName(stem(file))) != "" }

// fieldName makes a name from a file fit to be a file's name itself.
func fieldName(word string) string {
	name := strings.Map(func(r rune) rune {
		if r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)) {
			return unicode.ToLower(r)
		}
		return '_'
	}, word)
	return name[:min(len(name), 64)]
}

// printable makes text from a file fit for a terminal.
func printable(text string) string {
	runes := []rune(text)
	for i, r := range runes {
		if !unicode.IsPrint(r) {
			runes[i] = '?'
		}
	}
	return string(runes[:min(len(runes), 100)])
}

// candidate is an array found beside the traces, or the error in opening it.
type candidate struct {
	word   string // its name in the container
	label  string // the same for people
	array  *array
	err    error
	common bool // one value for the whole set
}

// replaced reports whether an option supplies the field, so that the set's own need not even be sound.
func (o *Options) replaced(field string) bool {
	return field == fieldPlaintext && o.Plaintexts != "" || field == fieldCiphertext && o.Ciphertexts != "" ||
		field == fieldKey && (o.Keys != "" || o.KeyBytes != nil)
}

// adopt makes fields of the candidates. One that an analysis would use must be sound; others are at worst left unread.
func (r *reader) adopt(f *File, found []candidate) error {
	r.overrule(f)
	for i := range found {
		found[i].word = fieldName(found[i].word)
	}
	for _, field := range batchFields() {
		aliases := f.function.aliases(field)
		var matches []candidate
		found = slices.DeleteFunc(found, func(c candidate) bool {
			match := slices.Contains(aliases, c.word)
			if match {
				matches = append(matches, c)
			}
			return match
		})
		slices.SortStableFunc(matches, func(a, b candidate) int {
			return cmp.Compare(slices.Index(aliases, a.word), slices.Index(aliases, b.word))
		})
		if !r.replaced(field) {
			if err := r.adoptBest(f, field, matches); err != nil {
				return err
			}
		}
	}
	for _, c := range found {
		taken := c.word == "" || c.word == stem(tracesFile) || f.fields[c.word] != nil
		unfit := c.err != nil || c.common || taken || c.array.cols == 0 || c.array.cols > MaxSamples
		if unfit || r.attach(f, c.word, c.array) != nil {
			f.Unread = append(f.Unread, c.label)
		}
	}
	return nil
}

// adoptBest makes the first usable match the field.
func (r *reader) adoptBest(f *File, field string, matches []candidate) error {
	var notes []string
	for _, c := range matches {
		if c.err == nil && isBlock(field) {
			c.array = r.asBlocks(f, field, c.array)
		}
		switch {
		case f.fields[field] != nil:
			if !c.common && c.word != "knownkey" { // those repeat a key that each trace has
				f.Unread = append(f.Unread, c.label)
			}
		case errors.Is(c.err, errPickled) || errors.Is(c.err, errNotNumbers):
			f.Unread, notes = append(f.Unread, c.label), append(notes, c.err.Error())
		case c.err != nil:
			return c.err
		case c.array.rows == 0 || c.array.cols == 0:
			notes = append(notes, c.array.name+" is empty")
		case isBlock(field) && !f.function.fits(field, c.array.cols) && c.array.cols <= MaxBlock &&
			(c.array.rows == f.Len() || c.array.rows == 1 && (c.common || field == fieldKey)):
			name := fmt.Sprintf("%s_%d", field, c.array.cols)
			f.fields[name] = c.array
			if c.array.rows == 1 {
				f.fields[name] = c.array.repeated(f.Len())
			}
			notes = append(notes, fmt.Sprintf("%v; as it is, it is only kept as %s", errWidth(field, c.array), name))
		case c.common && c.array.rows == 1:
			if err := r.attach(f, field, c.array.repeated(f.Len())); err != nil {
				return err
			}
		default:
			if err := r.attach(f, field, c.array); err != nil {
				return err
			}
		}
	}
	if f.fields[field] == nil {
		f.Notes = append(f.Notes, notes...)
	}
	return nil
}

// attach makes a the named field, once it is known to have a row of the right kind for each trace.
func (r *reader) attach(f *File, name string, a *array) error {
	a, err := r.asField(f, name, a)
	if err != nil {
		return err
	}
	if a.rows == f.Len() {
		f.fields[name] = a
		return nil
	}
	remedy := "they must agree"
	if a.rows == f.traces.cols {
		remedy = transposeRemedy
	}
	return fmt.Errorf("%s has %d rows and %s has %d traces: %s", a.name, a.rows, f.traces.name, f.Len(), remedy)
}

const transposeRemedy = "each trace seems to be a column, so transpose the traces and save them again " +
	"(traces.T in NumPy, traces.' in MATLAB)"

// asBlocks gives a a row for each trace if it has a column for each. If a row is then a single byte and
// the options say which of the block's, it fills in the others with zeros.
func (r *reader) asBlocks(f *File, field string, a *array) *array {
	n, fn := f.Len(), f.function
	oneKey := field == fieldKey && a.rows == 1 && fn.fits(field, a.cols)
	if a.cols == n && a.rows != n && !oneKey && (a.rows == 1 || fn.fits(field, a.rows)) {
		a = a.transposed()
	}
	if a.cols != 1 || fn.custom() || r.Byte == nil {
		return a
	}
	return computed(a.name, a.rows, 16, []*array{asBytes(a)},
		func(dst []byte, rows [][]byte) { dst[*r.Byte&15] = rows[0][0] })
}

func asBytes(a *array) *array {
	if a.size == 1 { // Java and MATLAB users save bytes as signed
		return newArray(a.name, dtype{'u', 1}, a.rows, a.cols, a.read)
	}
	return wholeNumbers[uint8](a, math.MaxUint8)
}

// errWidth explains blocks that do not suit AES.
func errWidth(field string, a *array) error {
	if a.cols == 1 {
		return fmt.Errorf("%s has one byte of %s for each trace: say which of the 16 it is with --byte N",
			a.name, field)
	}
	want := "16"
	if field == fieldKey {
		want = "16, 24 or 32"
	}
	return fmt.Errorf("%s is %d x %d, and AES has a row of %s bytes of %s for each trace: "+
		"for another function, give --primitive custom", a.name, a.rows, a.cols, want, field)
}

// asField gives a the shape and type that the named field has in f.
func (r *reader) asField(f *File, name string, a *array) (*array, error) {
	n := f.Len()
	if isBlock(name) {
		if a = r.asBlocks(f, name, a); !f.function.fits(name, a.cols) {
			return nil, errWidth(name, a)
		}
		if a = asBytes(a); name == fieldKey && a.rows == 1 {
			a = a.repeated(n)
		}
		return a, nil
	}
	single := slices.Contains(batchFields(), name)
	if a.rows == 1 && (single || n != 1) {
		a = a.transposed()
	}
	switch {
	case !single:
		return a, nil
	case a.cols != 1:
		return nil, fmt.Errorf("%s is %d x %d, and %s is one number for each trace", a.name, a.rows, a.cols, name)
	case name == fieldCopy:
		return wholeNumbers[uint16](a, math.MaxUint16), nil
	}
	return wholeNumbers[uint8](a, 1), nil
}

// otherFields lists by name the fields that a batch has no place for.
func (f *File) otherFields() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(f.fields)),
		func(name string) bool { return slices.Contains(batchFields(), name) })
}

// computed returns an array of bytes, each row of which comes from the same row of the sources.
func computed(name string, rows, cols int, sources []*array, compute func(dst []byte, rows [][]byte)) *array {
	return newArray(name, dtype{'u', 1}, rows, cols, func(w window, dst []byte) error {
		raw, one, result := make([][]byte, len(sources)), make([][]byte, len(sources)), make([]byte, cols)
		for s, a := range sources {
			raw[s] = make([]byte, w.rows*a.cols)
			if err := a.readRows(w.row, w.rows, raw[s]); err != nil {
				return err
			}
		}
		for i := range w.rows {
			for s, a := range sources {
				one[s] = raw[s][i*a.cols:][:a.cols]
			}
			compute(result, one)
			copy(dst[i*w.cols:], result[w.col:w.col+w.cols])
		}
		return nil
	})
}
