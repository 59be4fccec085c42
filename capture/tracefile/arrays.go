package tracefile

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// tree is the files of a folder, or the members of an archive.
type tree struct {
	name  string
	files []string // sorted, with forward slashes
	blob  func(file string) (blob, error)
}

// folderTree lists dir, but not the folders in it or its hidden files.
func folderTree(dir string) (*tree, error) {
	entries, err := os.ReadDir(dir)
	t := &tree{name: dir, blob: func(file string) (blob, error) { return fileBlob(filepath.Join(dir, file)) }}
	for _, e := range entries {
		if !e.IsDir() && !strings.HasPrefix(e.Name(), ".") {
			t.files = append(t.files, e.Name())
		}
	}
	return t, err
}

func (t *tree) withExtension(extensions ...string) []string {
	return slices.DeleteFunc(slices.Clone(t.files), func(file string) bool {
		return !slices.Contains(extensions, strings.ToLower(path.Ext(file)))
	})
}

// traceNames and fieldAliases are what people call these arrays, in lower case and best first.
func traceNames() []string {
	return []string{"traces", "trace_array", "trace", "waves", "wave", "samples", "leakages", "leakage", "power"}
}

func fieldAliases(field string) []string {
	switch field {
	case fieldPlaintext:
		return []string{field, "plaintexts", "textin", "textins", "textin_array", "text_in", "plain_text", "plain", "plains", "pt", "pts", "ptext", "input", "inputs"}
	case fieldCiphertext:
		return []string{field, "ciphertexts", "textout", "textouts", "textout_array", "text_out", "cipher_text", "cipher", "ciphers", "ct", "cts", "ctext", "output", "outputs"}
	case fieldKey:
		return []string{field, "keys", "keylist", "key_array", "knownkey", "known_key", "known_keys"}
	case fieldGroup:
		return []string{field, "groups"}
	}
	return []string{field}
}

func stem(file string) string { return strings.TrimSuffix(file, path.Ext(file)) }

// aroundTraces splits a name such as lab3_traces_a.npy around its word for traces.
func aroundTraces(file string) (prefix, suffix string, ok bool) {
	name := strings.ToLower(stem(file))
	for _, word := range traceNames() {
		if at := strings.LastIndex(name, word); at > strings.LastIndex(name, "/") {
			return name[:at], name[at+len(word):], true
		}
	}
	return "", "", false
}

// findTraces picks the file of traces among .npy files.
func findTraces(t *tree, files []string) (string, error) {
	for _, word := range traceNames() {
		if i := slices.IndexFunc(files, func(file string) bool { return strings.EqualFold(stem(file), word) }); i >= 0 {
			return files[i], nil
		}
	}
	named := slices.DeleteFunc(slices.Clone(files), func(file string) bool {
		_, _, ok := aroundTraces(file)
		return !ok
	})
	switch {
	case len(named) == 1:
		return named[0], nil
	case len(named) > 1:
		return "", fmt.Errorf("%s holds several sets of traces (%s): open one of those files", t.name, some(named))
	case len(files) == 1:
		return files[0], nil
	}
	return "", fmt.Errorf("%s has no array named traces among %s: give the traces that name", t.name, some(files))
}

// some lists the first few names.
func some(names []string) string {
	if len(names) > 6 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:5], ", "), len(names)-5)
	}
	return strings.Join(names, ", ")
}

func (r *reader) openNPY(t *tree, file string) (*array, error) {
	b, err := t.blob(file)
	if err != nil {
		return nil, err
	}
	return r.npy.open(b)
}

// openArrays opens the traces in a .npy file of t, with the files named like it as their fields.
// With no file given, it finds the one.
func (r *reader) openArrays(t *tree, file string) (*File, error) {
	files := t.withExtension(".npy")
	var err error
	if file == "" {
		if file, err = findTraces(t, files); err != nil {
			return nil, err
		}
	}
	traces, err := r.openNPY(t, file)
	if err != nil {
		return nil, err
	}
	f := newFile("NumPy arrays", traces)
	prefix, suffix, ok := aroundTraces(file)
	if !ok {
		return f, nil
	}
	others := map[string]string{}
	for _, other := range files {
		word, before := strings.CutPrefix(strings.ToLower(stem(other)), prefix)
		word, after := strings.CutSuffix(word, suffix)
		if before && after && other != file {
			others[word] = other
		}
	}
	if err := r.attachArrays(f, t, others); err != nil {
		return nil, err
	}
	if file == tracesFile && slices.Contains(t.files, manifestFile) {
		return f, f.applyManifest(t)
	}
	return f, nil
}

// replaced reports whether an option supplies the field, so that the set's own need not even be sound.
func (o *Options) replaced(field string) bool {
	return field == fieldPlaintext && o.Plaintexts != "" || field == fieldCiphertext && o.Ciphertexts != "" ||
		field == fieldKey && (o.Keys != "" || o.Key != nil)
}

// attachArrays attaches files, given by the word that tells them apart, as fields.
func (r *reader) attachArrays(f *File, t *tree, files map[string]string) error {
	for _, field := range batchFields() {
		for _, word := range fieldAliases(field) {
			file, ok := files[word]
			delete(files, word)
			if !ok || r.replaced(field) {
				continue
			}
			if f.fields[field] != nil {
				f.Unread = append(f.Unread, fmt.Sprintf("%s (%s comes from %s)", file, field, path.Base(f.fields[field].name)))
				continue
			}
			a, err := r.openNPY(t, file)
			if err == nil {
				err = f.attach(field, a)
			}
			if errors.Is(err, errPickled) {
				f.Unread = append(f.Unread, file+" (pickled)")
			} else if err != nil {
				return err
			}
		}
	}
	// Any other array with a row for each trace, such as masks, is a field too.
	for word, file := range files {
		if a, err := r.openNPY(t, file); err != nil || f.attach(word, a) != nil {
			f.Unread = append(f.Unread, file)
		}
	}
	slices.Sort(f.Unread)
	return nil
}
