package tracefile

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/leakloop/leakloop/capture/primitive/aes"
)

// Tags in the header of a Riscure .trs file.
const (
	trsTraces, trsSamples, trsCoding = 0x41, 0x42, 0x43
	trsDataBytes, trsTitleBytes      = 0x44, 0x45
	trsTitle, trsDescription         = 0x46, 0x47
	trsXOffset, trsXLabel, trsYLabel = 0x48, 0x49, 0x4a
	trsXScale, trsYScale             = 0x4b, 0x4c
	trsVersion                       = 0x4f
	trsEnd                           = 0x5f
	// The offsets of input, output and key in the data bytes follow each other, as do their lengths.
	trsInputOffset, trsInputLength = 0x6b, 0x6e
	trsSetMap, trsTraceMap         = 0x76, 0x77
)

const (
	trsString = 0x20 // a parameter's type
	// trsOwn begins the set parameters that hold our marks.
	trsOwn = "LEAKLOOP:"
	// Limits on a header.
	maxTRSHeader  = 16 << 20
	maxTRSEntries = 1024
)

// trsType returns the numbers behind a sample coding or a parameter's type, or the zero dtype.
func trsType(code byte) dtype {
	switch code {
	case 0x01, trsString, 0x31:
		return dtype{'u', 1}
	case 0x02, 0x04, 0x08:
		return dtype{'i', int(code)}
	case 0x14, 0x18:
		return dtype{'f', int(code & 0xf)}
	}
	return dtype{}
}

// trsHeader is the value of each tag.
type trsHeader map[byte][]byte

func readTRSHeader(r *bufio.Reader, fileSize int64) (h trsHeader, size int64, err error) {
	h = trsHeader{}
	for range maxTRSEntries {
		var entry [2]byte
		if _, err := io.ReadFull(r, entry[:]); err != nil {
			return nil, 0, cutShort(err, "header")
		}
		size += 2
		length := uint64(entry[1])
		if length >= 0x80 { // the rest counts the bytes of the length
			var long [8]byte
			if _, err := io.ReadFull(r, long[:min(length&0x7f, 8)]); err != nil {
				return nil, 0, cutShort(err, "header")
			}
			if size += int64(length & 0x7f); length&0x7f > 8 {
				break
			}
			length = binary.LittleEndian.Uint64(long[:])
		}
		if length > uint64(max(0, min(fileSize, maxTRSHeader)-size)) {
			return nil, 0, fmt.Errorf("is truncated, or not a .trs file: header entry %#x promises %d bytes, "+
				"beyond the file or the limit of %d",
				entry[0], length, maxTRSHeader)
		}
		value := make([]byte, length)
		if _, err := io.ReadFull(r, value); err != nil {
			return nil, 0, cutShort(err, "header")
		}
		if size += int64(length); entry[0] == trsEnd {
			return h, size, nil
		}
		h[entry[0]] = value
	}
	return nil, 0, errors.New("is damaged, or not a .trs file: its header has no end")
}

// count returns an entry as a number, at whatever width it has: 0 if absent, -1 if it is no int32's worth.
func (h trsHeader) count(tag byte) int {
	var wide [8]byte
	copy(wide[:], h[tag])
	if n := binary.LittleEndian.Uint64(wide[:]); n <= math.MaxInt32 && len(h[tag]) <= len(wide) {
		return int(n)
	}
	return -1
}

// decimal returns the number that a float32 was meant to be.
func decimal(single float32) float64 {
	v, _ := strconv.ParseFloat(strconv.FormatFloat(float64(single), 'g', -1, 32), 64)
	return v
}

// trsScale reads a float32 scale. Writers put 1 for unknown.
func trsScale(raw []byte) float64 {
	if len(raw) != 4 {
		return 0
	}
	scale := decimal(math.Float32frombits(binary.LittleEndian.Uint32(raw)))
	if scale == 1 {
		return 0
	}
	return known(scale)
}

// trsParameter is an entry of a version 2 map.
type trsParameter struct {
	name  string
	code  byte
	count int
	value []byte // the elements, or for a trace's parameter its uint16 offset in the data bytes
}

func (h trsHeader) parameters(tag byte) (all []trsParameter, err error) {
	rest, short := h[tag], false
	if len(rest) == 0 {
		return nil, nil
	}
	take := func(n int) (taken []byte) {
		if short = short || n > len(rest); short {
			return []byte{0, 0}
		}
		taken, rest = rest[:n], rest[n:]
		return taken
	}
	word := func() int { return int(binary.LittleEndian.Uint16(take(2))) }
	for range word() {
		p := trsParameter{name: string(take(word())), code: take(1)[0], count: word()}
		size := trsType(p.code).size
		if tag == trsTraceMap {
			p.value = take(2)
		} else {
			p.value = take(p.count * size)
		}
		if short || size == 0 {
			return nil, fmt.Errorf("is damaged: the map of parameters in header entry %#x is cut short or has an "+
				"unknown type", tag)
		}
		all = append(all, p)
	}
	return all, nil
}

// trsFile is a .trs file being opened.
type trsFile struct {
	*File
	header trsHeader
	// data returns count numbers at an offset in each trace's data bytes.
	data  func(label string, d dtype, offset, count int) (*array, error)
	found []candidate
}

func (r *reader) openTRS(b blob) (*File, error) {
	t := new(trsFile)
	err := b.stream(func(in io.Reader) error { return t.parse(b, bufio.NewReader(in)) })
	if err == nil {
		err = t.findTraceFields()
	}
	if err == nil {
		err = t.findSetFields()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", b.name, err)
	}
	if t.header.count(trsVersion) < 2 && wraps(t.traces) {
		t.traces.kind = 'u'
		t.Notes = append(t.Notes, b.name+": as signed bytes its samples would wrap from 127 to -128, "+
			"so they are read as unsigned")
	}
	return t.File, r.adopt(t.File, t.found)
}

// wraps reports whether signed bytes are unsigned ones, as some programs write them: they crowd both sides of the
// seam between 127 and -128, and avoid 0. Samples that are clipped lie on the seam's edges, so those do not count.
func wraps(a *array) bool {
	w := window{0, min(a.rows, 64), 0, min(a.cols, 1<<14)}
	raw := make([]byte, w.rows*w.cols)
	if a.dtype != (dtype{'i', 1}) || len(raw) == 0 || a.read(w, raw) != nil {
		return false
	}
	var below, above, nearZero int
	for _, v := range raw {
		switch {
		case v >= 116 && v < 127:
			below++
		case v > 129 && v <= 140:
			above++
		case v < 11 || v >= 245:
			nearZero++
		}
	}
	return min(below, above) >= 4 && below+above > 8*nearZero
}

func (t *trsFile) parse(b blob, in *bufio.Reader) error {
	h, start, err := readTRSHeader(in, b.size)
	if err != nil {
		return err
	}
	traces, samples, title, data := h.count(trsTraces), h.count(trsSamples), h.count(trsTitleBytes),
		h.count(trsDataBytes)
	if h[trsTraces] == nil || h[trsSamples] == nil || min(traces, samples, title, data) < 0 {
		return errors.New("is damaged, or not a .trs file: its header lacks the counts of traces and samples, " +
			"or has a negative one")
	}
	d, ok := map[int]dtype{0x01: {'i', 1}, 0x02: {'i', 2}, 0x04: {'i', 4}, 0x14: {'f', 4}}[h.count(trsCoding)]
	if !ok {
		return fmt.Errorf("has the unknown sample coding %#x", h.count(trsCoding))
	}
	if version := h.count(trsVersion); version > 2 {
		return fmt.Errorf("has .trs version %d, and leakloop reads 1 and 2", version)
	}
	record := title + data + samples*d.size
	if err := checkSize(b.size-start, traces, record); err != nil {
		return err
	}
	format := fmt.Sprint("Riscure .trs version ", max(1, h.count(trsVersion)))
	t.header, t.File = h, newFile(format, strided(b, d, traces, samples, start+int64(title+data), record))
	dataBytes := strided(b, dtype{'u', 1}, traces, data, start+int64(title), record).remembered()
	t.data = func(label string, d dtype, offset, count int) (*array, error) {
		if offset < 0 || count < 0 || offset+count*d.size > data {
			return nil, fmt.Errorf("is damaged: its header puts %s beyond the %d data bytes of a trace", label, data)
		}
		return newArray(b.name+": "+label, d, traces, count, func(w window, dst []byte) error {
			return dataBytes.read(window{w.row, w.rows, offset + w.col*d.size, w.cols * d.size}, dst)
		}), nil
	}
	if title > 0 {
		t.Unread = append(t.Unread, "the traces' titles")
	}
	return nil
}

func (t *trsFile) add(word string, d dtype, offset, count int) error {
	label := printable(word)
	a, err := t.data(label, d, offset, count)
	t.found = append(t.found, candidate{word: word, label: label, array: a})
	return err
}

// findTraceFields divides up the data bytes: by the map, by the older tags, or failing both by habit.
func (t *trsFile) findTraceFields() error {
	parameters, err := t.header.parameters(trsTraceMap)
	if err != nil {
		return err
	}
	size, claimed := t.header.count(trsDataBytes), 0
	for _, p := range parameters {
		if p.name == "LEGACY_DATA" { // the vendor's name for data bytes that nobody described
			continue
		}
		if err := t.add(p.name, trsType(p.code), int(binary.LittleEndian.Uint16(p.value)), p.count); err != nil {
			return err
		}
		claimed += p.count * trsType(p.code).size
	}
	if claimed == 0 {
		places, words := t.blockPlaces(size)
		for i, place := range places {
			if place.length == 0 {
				continue
			}
			if err := t.add(words[i], dtype{'u', 1}, place.offset, place.length); err != nil {
				return err
			}
			claimed += place.length
		}
	}
	if claimed < size {
		return t.add(fieldData, dtype{'u', 1}, 0, size)
	}
	return nil
}

type span struct{ offset, length int }

// blockPlaces returns where the texts and the key lie among data bytes that have no map, and what each is.
func (t *trsFile) blockPlaces(size int) (places [3]span, words []string) {
	words = []string{"input", "output", fieldKey}
	for i := range places {
		if length := t.header.count(trsInputLength + byte(i)); length != 0 {
			places[i] = span{t.header.count(trsInputOffset + byte(i)), length}
		}
	}
	if places != [3]span{} || size < 16 || t.Len() == 0 {
		return places, words
	}
	data := make([]byte, min(size, 128))
	if a, err := t.data(fieldData, dtype{'u', 1}, 0, len(data)); err == nil && a.readRows(0, 1, data) == nil {
		if found, ok := findAES(data); ok {
			if found[1].offset == 0 { // the input comes first
				t.function.Direction = Decrypt
			}
			return found, blockFields()
		}
	}
	places[0] = span{0, 16}
	note := fmt.Sprintf("%s does not say what its %d data bytes are: taking the first 16 as the input",
		t.traces.name, size)
	if size >= 32 {
		places[1] = span{16, 16}
		note += " and the next 16 as the output (for decryptions, give --direction decrypt)"
	}
	t.Notes = append(t.Notes, note)
	return places, words
}

// findAES returns a plaintext, a ciphertext and a key in data that go together, which is no accident.
func findAES(data []byte) (places [3]span, ok bool) {
	for _, keyBytes := range []int{16, 24, 32} {
		for k := 0; k+keyBytes <= len(data); k += 8 {
			for p := 0; p+16 <= len(data); p += 8 {
				ciphertext := aes.Encrypt(data[k:k+keyBytes], aes.Block(data[p:]))
				if c := bytes.Index(data, ciphertext[:]); c >= 0 && (p+16 <= k || p >= k+keyBytes) {
					return [3]span{{p, 16}, {c, 16}, {k, keyBytes}}, true
				}
			}
		}
	}
	return places, false
}

func (t *trsFile) findSetFields() error {
	parameters, err := t.header.parameters(trsSetMap)
	if err != nil {
		return err
	}
	t.scale = Scale{Interval: trsScale(t.header[trsXScale]), VoltsPerCode: trsScale(t.header[trsYScale])}
	for _, p := range parameters {
		label := "parameter " + printable(p.name)
		own, isOwn := strings.CutPrefix(p.name, trsOwn)
		if p.count == 0 || strings.HasPrefix(p.name, "DISPLAY_HINT:") || strings.HasSuffix(p.name, "_OFFSET") &&
			isZero(p.value) {
			continue
		}
		switch value := inMemory(t.traces.name+": "+label, trsType(p.code), p.count, p.value); {
		case isOwn && t.takeMark(strings.ToLower(own), value):
		case p.name == "X_SCALE":
			t.scale.Interval = cmp.Or(t.scale.Interval, trsScale(p.value))
		case p.name == "Y_SCALE":
			t.scale.VoltsPerCode = cmp.Or(t.scale.VoltsPerCode, trsScale(p.value))
		case p.name == "KEY" && p.code != trsString:
			t.found = append(t.found, candidate{word: p.name, label: label, array: value, common: true})
		default:
			t.Unread = append(t.Unread, label)
		}
	}
	var others []string
	for _, tag := range slices.Sorted(maps.Keys(t.header)) {
		used := tag >= trsTraces && tag <= trsTitleBytes || tag >= trsInputOffset && tag <= trsInputLength+2 ||
			slices.Contains([]byte{trsXScale, trsYScale, trsVersion, trsSetMap, trsTraceMap}, tag)
		if !used && !isZero(t.header[tag]) {
			names := map[byte]string{trsTitle: "title",
				trsDescription: "description", trsXOffset: "x offset", trsXLabel: "x label", trsYLabel: "y label"}
			others = append(others, cmp.Or(names[tag], fmt.Sprintf("%#x", tag)))
		}
	}
	if len(others) > 0 {
		t.Unread = append(t.Unread, "header entries: "+some(others))
	}
	return nil
}

func isZero(raw []byte) bool { return !slices.ContainsFunc(raw, func(b byte) bool { return b != 0 }) }
