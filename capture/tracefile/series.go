package tracefile

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/leakloop/leakloop/capture/screen"
)

// series is the numbers in the names of a set's files.
type series struct {
	numbers []int // ascending; nil if the names are not numbered so
	// origin is the number of the capture's first trace, or -1 if the names leave that open:
	// files from 1 on may have lost file 0.
	origin int
}

func seriesOf(files []string) series {
	s := series{origin: -1}
	for i, file := range files {
		name := strings.TrimPrefix(stem(file), lecroyChannel(file))
		runs := strings.FieldsFunc(name, func(r rune) bool { return r < '0' || r > '9' })
		n, err := strconv.Atoi(append([]string{""}, runs...)[len(runs)])
		if i == 0 && len(files) > 1 && strings.HasPrefix(stem(files[1]), name+" (") { // Trace, Trace (2)
			n, err = 1, nil
		}
		if err != nil || i > 0 && n <= s.numbers[i-1] {
			return series{origin: -1}
		}
		if strings.HasSuffix(name, ")") { // as Windows numbers files, from 1
			s.origin = 1
		}
		s.numbers = append(s.numbers, n)
	}
	if s.numbers[0] == 0 || lecroyChannel(files[0]) != "" && s.numbers[0] == 1 {
		s.origin = 0
	}
	return s
}

// gaps lists the numbers that are missing, or is empty. Numbers that mostly are missing are times, not counts.
func (s series) gaps() string {
	if len(s.numbers) < 2 {
		return ""
	}
	first, last := s.numbers[0], s.numbers[len(s.numbers)-1]
	if s.origin >= 0 {
		first = s.origin
	}
	if last-first >= 10*len(s.numbers) {
		return ""
	}
	var missing screen.Marks
	next := first
	for _, n := range s.numbers {
		for ; next < n; next++ {
			missing.Add(next - first)
		}
		next++
	}
	return missing.List(first)
}

// pairList returns the entries of a list that go with the traces of f.
func (r *reader) pairList(f *File, list *array) (*array, error) {
	n, s := f.Len(), f.series
	sizes := fmt.Sprintf("%s has %d entries and the set has %d traces", list.name, list.rows, n)
	if list.rows == n {
		return list, nil
	}
	if list.rows == f.traces.cols && s == nil {
		return nil, fmt.Errorf("%s of %d samples: %s; or else cut the list to the traces",
			sizes, list.rows, transposeRemedy)
	}
	if s != nil && len(s.numbers) > 1 {
		first, last, origin := s.numbers[0], s.numbers[len(s.numbers)-1], s.origin
		each := len(s.numbers) == n // file holds one trace
		if origin < 0 && list.rows == last-first+1 {
			origin = first
		}
		switch {
		case each && origin >= 0 && list.rows > s.numbers[cmp.Or(r.Traces.To, n)-1]-origin:
			f.Notes = append(f.Notes, fmt.Sprintf("%s: each file takes the entry of its number, counting from %d",
				sizes, origin))
			return list.picked(s.numbers, origin), nil
		case s.gaps() != "":
			return nil, fmt.Errorf("%s, whose files lack number %s: give each trace exactly one entry", sizes, s.gaps())
		case origin < 0 && list.rows > n && (first > 1 || list.rows == n+1):
			return nil, fmt.Errorf("%s, whose files start at number %d, so earlier ones may be lost: "+
				"give each trace exactly one entry", sizes, first)
		}
	}
	if r.Traces.To > 0 && r.Traces.To <= list.rows {
		return list, nil
	}
	return nil, fmt.Errorf("%s: if both start at the same trace, say so with --traces 0:%d", sizes, min(list.rows, n))
}

// picked returns the rows of a that have these ascending numbers, counting from origin.
func (a *array) picked(numbers []int, origin int) *array {
	return newArray(a.name, a.dtype, len(numbers), a.cols, func(w window, dst []byte) error {
		for rows := numbers[w.row:][:w.rows]; len(rows) > 0; {
			n := 1
			for n < len(rows) && rows[n] == rows[0]+n {
				n++
			}
			size := n * w.cols * a.size
			if err := a.read(window{rows[0] - origin, n, w.col, w.cols}, dst[:size]); err != nil {
				return err
			}
			rows, dst = rows[n:], dst[size:]
		}
		return nil
	})
}
