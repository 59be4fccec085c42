package tracefile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
)

const (
	npyMagic = "\x93NUMPY"
	// maxNPYHeader is several times the limit that NumPy sets itself.
	maxNPYHeader = 1 << 16
	// npyHeaderBytes is the size of the headers that we write, whatever the shape.
	npyHeaderBytes = 128
)

var (
	errPickled    = errors.New("holds pickled Python objects, which leakloop never loads: save it as an array of numbers")
	errNotNumbers = errors.New("does not hold plain real numbers")
)

// npyParser reads .npy headers. It is made once for a set, which may have many thousand.
type npyParser struct{ descr, order, shape *regexp.Regexp }

func newNPYParser() *npyParser {
	return &npyParser{
		regexp.MustCompile(`['"]descr['"]\s*:\s*(?:\[|['"]([<>|=]?)([A-Za-z?])(\d*)[^'"]*['"])`),
		regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`),
		regexp.MustCompile(`['"]shape['"]\s*:\s*\(([^)]*)\)`),
	}
}

// open returns the array in a .npy file. A vector of n numbers becomes one row.
func (p *npyParser) open(b blob) (a *array, err error) {
	err = b.stream(func(r io.Reader) error {
		header, offset, err := npyHeaderText(r)
		if err == nil {
			a, err = p.parse(b, header, offset)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", b.name, err)
	}
	return a, nil
}

// npyHeaderText returns the header's dictionary, and the offset of the numbers after it.
func npyHeaderText(r io.Reader) (header string, offset int64, err error) {
	var start [12]byte
	if _, err := io.ReadFull(r, start[:10]); err != nil {
		return "", 0, cutShort(err, "header")
	}
	if string(start[:6]) != npyMagic {
		return "", 0, errors.New("is not a .npy file")
	}
	switch version := start[6]; version {
	case 1:
		offset = 10
	case 2, 3:
		offset = 12
	default:
		return "", 0, fmt.Errorf("has .npy version %d, and leakloop reads 1 to 3", version)
	}
	if _, err := io.ReadFull(r, start[10:offset]); err != nil {
		return "", 0, cutShort(err, "header")
	}
	length := binary.LittleEndian.Uint32(start[8:])
	if length > maxNPYHeader {
		return "", 0, fmt.Errorf("has a header of %d bytes, and the limit is %d", length, maxNPYHeader)
	}
	text := make([]byte, length)
	if _, err := io.ReadFull(r, text); err != nil {
		return "", 0, cutShort(err, "header")
	}
	return string(text), offset + int64(length), nil
}

func (p *npyParser) parse(b blob, header string, offset int64) (*array, error) {
	descr, order, shape := p.descr.FindStringSubmatch(header), p.order.FindStringSubmatch(header), p.shape.FindStringSubmatch(header)
	if descr == nil || order == nil || shape == nil {
		return nil, errors.New("has a damaged header")
	}
	var d dtype
	d.size, _ = strconv.Atoi(descr[3])
	switch descr[2] {
	case "O":
		return nil, errPickled
	case "b":
		d.kind = 'u'
	case "i", "u", "f":
		d.kind = descr[2][0]
	}
	if !d.valid() {
		return nil, fmt.Errorf("%w of up to 64 bits: save it with astype(float) or as integers", errNotNumbers)
	}
	rows, cols, err := npyShape(shape[1])
	if err != nil {
		return nil, err
	}
	if err := checkSize(b.size-offset, rows, cols*d.size); err != nil {
		return nil, err
	}
	a := strided(b, d, rows, cols, offset, cols*d.size)
	if order[1] == "True" && rows > 1 && cols > 1 {
		a = strided(b, d, cols, rows, offset, rows*d.size).transposed()
	}
	if descr[1] == ">" {
		a = a.swapped()
	}
	return a, nil
}

func npyShape(text string) (rows, cols int, err error) {
	var dims []int
	for _, word := range strings.Fields(strings.ReplaceAll(text, ",", " ")) {
		n, err := strconv.ParseUint(strings.TrimSuffix(word, "L"), 10, 40) // Python 2 marks long integers
		if err != nil {
			return 0, 0, errors.New("has a damaged shape in its header")
		}
		dims = append(dims, int(n))
	}
	return tableShape(dims)
}

// tableShape reads dimensions as rows and columns. Beyond the first, those of length 1 do not count.
func tableShape(dims []int) (rows, cols int, err error) {
	switch len(dims) {
	case 0:
		return 1, 1, nil
	case 1:
		return 1, dims[0], nil
	}
	cols = 1
	for _, n := range dims[1:] {
		if n != 1 && cols != 1 {
			return 0, 0, fmt.Errorf("%w in a table: its shape is %v, so reshape it to one row for each trace", errNotNumbers, dims)
		}
		cols *= n
	}
	return dims[0], cols, nil
}

// checkSize fails unless rows of rowBytes each fill exactly the bytes held after a header.
func checkSize(held int64, rows, rowBytes int) error {
	if rowBytes > 0 && held/int64(rowBytes) < int64(rows) {
		return fmt.Errorf("is truncated: its header promises %d rows of %d bytes, and it holds %d bytes of them; copy or save it again",
			rows, rowBytes, held)
	}
	if extra := held - int64(rows)*int64(rowBytes); extra != 0 {
		return fmt.Errorf("holds %d bytes more than the %d rows that its header counts: it was appended to, or its writer did not finish",
			extra, rows)
	}
	return nil
}

// cutShort words an early end of file.
func cutShort(err error, part string) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("is truncated: it ends inside its %s", part)
	}
	return err
}

// npyHeader returns the header of a vector or a table.
func npyHeader(d dtype, shape ...int) []byte {
	order, dims := '<', fmt.Sprintf("%d,", shape[0])
	if d.size == 1 {
		order = '|'
	}
	if len(shape) == 2 {
		dims += fmt.Sprintf(" %d", shape[1])
	}
	dict := fmt.Sprintf("{'descr': '%c%c%d', 'fortran_order': False, 'shape': (%s), }", order, d.kind, d.size, dims)
	header := binary.LittleEndian.AppendUint16([]byte(npyMagic+"\x01\x00"), npyHeaderBytes-10)
	return fmt.Appendf(header, "%-*s\n", npyHeaderBytes-11, dict)
}
