package tracefile

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/errs"
)

// memoryTree is a folder in which every path leads to the same files.
func memoryTree(files map[string][]byte) *tree {
	t := &tree{name: "folder", files: slices.Sorted(maps.Keys(files))}
	t.enter = func(string) (*tree, error) { return t, nil }
	t.blob = func(name string) (blob, error) {
		data, ok := files[name]
		if !ok {
			return blob{}, errors.New("absent")
		}
		return memoryBlob(data), nil
	}
	return t
}

func memoryBlob(data []byte) blob {
	return blob{"file", int64(len(data)), false,
		func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil },
		func() (io.ReaderAt, func(), error) { return bytes.NewReader(data), func() {}, nil }}
}

// fuzzSet opens each input and uses all of it. Whatever opens must give finite samples or bad input,
// never a short read, and no more numbers than inflation times its size.
func fuzzSet(f *testing.F, inflation int, open func(r *reader, data []byte) (*File, error), seeds ...[]byte) {
	npy := newNPYParser()
	for _, seed := range seeds {
		r := &reader{npy: npy}
		_, err := open(r, seed)
		must(f, errors.Join(err, (&File{closers: r.closers}).Close()))
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r := &reader{npy: npy}
		set, err := open(r, data)
		defer (&File{closers: r.closers}).Close()
		if err != nil || r.finish(set) != nil {
			return
		}
		if set.Len()*set.traces.cols > inflation*(1+len(data)) {
			t.Fatalf("%d x %d samples from %d bytes", set.Len(), set.traces.cols, len(data))
		}
		_, described := set.Describe(t.Context(), nil)
		_, surveyed := set.Survey(t.Context(), nil)
		var b capture.Batch
		read := set.Read(0, set.Len(), &b)
		if read == nil && slices.ContainsFunc(b.Values, func(v float64) bool { return math.IsNaN(v) || math.IsInf(v, 0) }) {
			t.Fatal("a sample is not finite")
		}
		c := &converter{ConvertOptions: ConvertOptions{Round: true}}
		copied := c.copy(t.Context(), set, c.trsColumns(set), func(int, [][]byte) error { return nil })
		for _, err := range []error{described, surveyed, read, copied} {
			if err != nil && (!errors.Is(err, errs.ErrInput) || strings.Contains(err.Error(), "shorter since")) {
				t.Fatal(err)
			}
		}
	})
}

// exampleFiles are those of a small SET.
func exampleFiles(f *testing.F) map[string][]byte {
	files := map[string][]byte{}
	paths, _ := filepath.Glob(filepath.Join(written(f, example(2, 3)), "*"))
	for _, path := range paths {
		files[filepath.Base(path)] = contents(f, path)
	}
	return files
}

// fuzzMember fuzzes some files of a folder, each in turn.
func fuzzMember(f *testing.F, files map[string][]byte, inflation int, names ...string) {
	var seeds [][]byte
	for i, name := range names {
		seeds = append(seeds, append([]byte{byte(i)}, files[name]...))
	}
	fuzzSet(f, inflation, func(r *reader, data []byte) (*File, error) {
		changed := maps.Clone(files)
		if len(data) > 0 {
			changed[names[int(data[0])%len(names)]] = data[1:]
		}
		return r.openTree(memoryTree(changed))
	}, seeds...)
}

func FuzzNPY(f *testing.F) {
	files := exampleFiles(f)
	fuzzSet(f, 1, func(r *reader, data []byte) (*File, error) {
		return r.openTree(memoryTree(map[string][]byte{tracesFile: data, "masks.npy": data}))
	}, files[tracesFile], []byte(npyMagic+"\x02\x00\x32\x00\x00\x00{'descr':'>f2','fortran_order':True,'shape':(2,2)}12345678"))
}

func FuzzSETFolder(f *testing.F) {
	fuzzMember(f, exampleFiles(f), 1000, manifestFile, "key.npy", "group.npy", "copy.npy")
}

func FuzzChipWhisperer(f *testing.F) {
	files := exampleFiles(f)
	fuzzMember(f, map[string][]byte{
		"a.cwp":        []byte("[Trace Management]\ntracefile0 = a\\config_p.cfg\nenabled0 = True\ntracefile1 = config_p.cfg\nenabled1 = True\n"),
		"config_p.cfg": []byte("[Trace Config]\nformat = native\nnumTraces = 2\nnumPoints = 3\nprefix = \"p\"\nscopeSampleRate = 1e6\n"),
		"ptraces.npy":  files[tracesFile], "ptextin.npy": files["plaintext.npy"],
	}, 1000, "a.cwp", "config_p.cfg", "ptextin.npy")
}

func FuzzZip(f *testing.F) {
	files := exampleFiles(f)
	var data bytes.Buffer
	z := zip.NewWriter(&data)
	for method, name := range map[uint16]string{zip.Store: tracesFile, zip.Deflate: "key.npy"} {
		w, err := z.CreateHeader(&zip.FileHeader{Name: "a/" + name, Method: method})
		must(f, err)
		_, err = w.Write(files[name])
		must(f, err)
	}
	must(f, z.Close())
	fuzzSet(f, maxInflation, func(r *reader, data []byte) (*File, error) { return r.openZip(memoryBlob(data)) }, data.Bytes())
}

func FuzzTRS(f *testing.F) {
	fuzzSet(f, 1, func(r *reader, data []byte) (*File, error) { return r.openTRS(memoryBlob(data)) },
		contents(f, converted(f, written(f, example(2, 3)), "a.trs")), trsV1(make([]byte, 48)), trsV1(make([]byte, 20), 0x6b, 1, 2, 0x6e, 1, 16))
}

func openExport(r *reader, data []byte) (*File, error) {
	return r.openTree(memoryTree(map[string][]byte{"1.csv": data}))
}

func FuzzCSV(f *testing.F) {
	fuzzSet(f, 1, openExport, []byte(cleanCSV), []byte("\ufeff\"Zeit (µs)\";Kanal A [mV]\r\n0,0;-∞\r\n0,5;1,5"))
}

func FuzzMAT(f *testing.F) { fuzzSet(f, 1, openExport, matExport(1, float32(math.Inf(-1)), 3)) }

func FuzzHexList(f *testing.F) {
	f.Add([]byte("Title\nn,pt,ct\n1,000102030405060708090a0b0c0d0e0f,000102030405060708090a0b0c0d0e0f # x\n"))
	f.Add([]byte("Key: 00 01 02 03 04 05 06 07 08 09 0A 0B 0C 0D 0E 0F\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		// An entry takes a digit or two for each byte, and nothing is made up.
		if a, err := readHexList(memoryBlob(data), fieldPlaintext, Function{}); err == nil && (a.rows == 0 || 32*a.rows > len(data)) {
			t.Fatalf("%d entries from %d bytes", a.rows, len(data))
		}
	})
}

func FuzzParseHex(f *testing.F) {
	f.Add("0x2B7E151628AED2A6ABF7158809CF4F3C")
	f.Add("[0x0, 0x1, 0x2, 0x3, 04, 05, 06, 07, 08, 09, 0a, 0b, 0c, 0d, 0e, \\x0f]")
	f.Fuzz(func(t *testing.T, text string) {
		key, err := ParseHex(text)
		if err != nil {
			return
		}
		// The key's digits stand in the text in order, but for leading zeros.
		rest := strings.ToLower(text)
		for _, digit := range strings.ReplaceAll(fmt.Sprintf("%x", key), "0", "") {
			var found bool
			if _, rest, found = strings.Cut(rest, string(digit)); !found {
				t.Fatalf("%q gives %x", text, key)
			}
		}
	})
}

func FuzzRange(f *testing.F) {
	f.Add("10:200")
	f.Fuzz(func(t *testing.T, text string) {
		var r, again Range
		if r.Set(text) != nil || r == again {
			return
		}
		if err := again.Set(r.String()); err != nil || again != r || r.From < 0 || r.To != 0 && r.To <= r.From {
			t.Fatalf("%q gives %v, and that %v", text, r, again)
		}
	})
}

func FuzzLeCroyText(f *testing.F) {
	fuzzSet(f, 1, openExport, []byte(lecroyCSV), []byte("Ampl\n1\n2\n"))
}

func FuzzLeCroyWaveform(f *testing.F) {
	fuzzSet(f, 1, openExport, trc(binary.LittleEndian, 0), trc(binary.BigEndian, 1))
}

func FuzzMATLAB(f *testing.F) {
	fuzzSet(f, maxInflation, openExport, matlab(binary.LittleEndian, false, 2, 1, 2, 3, 4), matlab(binary.BigEndian, true, 1, 1, 2))
}

func FuzzNPYRecords(f *testing.F) {
	header := "{'descr': [('trace', '>i2', (2,)), ('', '|V1'), ('pt', '|u1', (16,))], 'fortran_order': False, 'shape': (1,)}"
	fuzzSet(f, 1, func(r *reader, data []byte) (*File, error) {
		return r.openTree(memoryTree(map[string][]byte{tracesFile: data}))
	}, slices.Concat([]byte(npyMagic+"\x01\x00"), []byte{byte(len(header)), 0}, []byte(header), make([]byte, 21)))
}
