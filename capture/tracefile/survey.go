package tracefile

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"hash/maphash"
	"math"
	"math/bits"
	"slices"
	"sync"

	"github.com/leakloop/leakloop/capture/screen"
	"github.com/leakloop/leakloop/internal/parallel"
	"github.com/leakloop/leakloop/internal/simd"
)

const (
	// probeSamples of each trace are read to find suspects, which are then read whole.
	probeSamples = 32
	// Fewer than fewestSamples are equal by chance.
	fewestSamples = 8
	// About maxPrints fingerprints are compared, chosen by their value so that a copy is chosen with its original.
	// That finds any repeat in a set of this size, and in a larger one repeats that fill a ten-thousandth of it.
	maxPrints = 1 << 16
)

// survey is a search for faulty traces. It compares samples as they are stored, and outside --samples too.
type survey struct {
	*File
	seed   maphash.Seed
	unseen window // the probes still to be looked at

	lock             sync.Mutex
	flat, unlabelled screen.Marks
	probes           []uint64      // some of their fingerprints
	suspect          bool          // two probes in a row are equal
	prints           []fingerprint // of whole traces
}

type fingerprint struct {
	samples, labels uint64
	row             int
}

// Survey finds the traces that are flat, that have no labels, or that repeat an earlier one.
// Progress, which may be nil, is told the share that is done.
func (f *File) Survey(ctx context.Context, progress func(share float64)) ([]Fault, error) {
	return f.newSurvey().finish(ctx, progress)
}

func (f *File) newSurvey() *survey {
	width := min(f.uncropped.cols, probeSamples)
	return &survey{
		File: f, seed: maphash.MakeSeed(), probes: make([]uint64, 0, min(f.Len(), maxPrints)*9/8),
		unseen: window{0, f.uncropped.rows, (f.uncropped.cols - width) / 3, width},
	}
}

// see probes a window of the uncropped traces that is at hand anyway, if it has the next probes.
// It fails once a fault is likely, so that little work is lost.
func (s *survey) see(w window, table simd.Table) error {
	u := s.unseen
	if w.row != u.row || u.col < w.col || u.col+u.cols > w.col+w.cols {
		return nil
	}
	err := inPieces(w.rows, pieceTraces, func(from, to int) error {
		return s.probe(window{w.row + from, to - from, u.col, u.cols}, table.From(from, u.col-w.col))
	})
	s.unseen.row, s.unseen.rows = u.row+w.rows, u.rows-w.rows
	if s.flat.Count() > 0 || s.suspect {
		return ErrUnscreened
	}
	return err
}

// finish probes the traces that are still unseen, and returns the faults of all.
func (s *survey) finish(ctx context.Context, progress func(share float64)) ([]Fault, error) {
	f := s.File
	if err := scan(ctx, f.uncropped, s.unseen, progress, s.probe); err != nil {
		return nil, err
	}
	repeated := new(screen.Marks)
	if s.suspect || hasRepeat(s.probes) {
		if err := scan(ctx, f.uncropped, f.uncropped.all(), progress, s.fingerprint); err != nil {
			return nil, err
		}
		if repeated = s.repeats(); repeated == nil {
			s.flat, repeated = screen.Marks{}, new(screen.Marks)
		}
	}
	// Without a ciphertext to say otherwise, a zero plaintext under a zero key may be a fixed group.
	if f.fields[fieldCiphertext] == nil && 10*s.unlabelled.Count() > f.Len() || s.unlabelled.Count() == f.Len() {
		s.unlabelled = screen.Marks{}
	}
	faults := slices.DeleteFunc([]Fault{
		{Kind: "flat", cause: "all samples are the same", marks: &s.flat},
		{Kind: "unlabelled", cause: "the plaintext and its ciphertext or key are all zeros", marks: &s.unlabelled},
		{Kind: "repeated", cause: "the samples are those of an earlier trace", marks: repeated},
	}, func(fault Fault) bool { return fault.marks.Count() == 0 })
	for i, fault := range faults {
		faults[i].Traces, faults[i].Which = fault.marks.Count(), fault.marks.List(f.firstTrace)
	}
	return faults, nil
}

// scan passes look a window of a, a block of rows at a time and on every core.
func scan(ctx context.Context, a *array, w window, progress func(float64), look func(window, simd.Table) error) error {
	var lock sync.Mutex
	// A block is short enough in the file for the work to be shared out and shown, and for all workers to map one.
	span, width := 32<<20/parallel.Workers(), w.cols*a.size
	step := max(1, min(1<<15, span/(a.cols*a.size)), min(64, pieceBytes/width))
	buffers, done := make([][]byte, parallel.Workers()), 0
	return parallel.Try(ctx, (w.rows+step-1)/step, func(worker, i int) error {
		read := func(block window) ([]byte, error) {
			if buffers[worker] == nil {
				buffers[worker] = aligned(max(width, pieceBytes))
			}
			block.rows = min(block.rows, len(buffers[worker])/width)
			data := buffers[worker][:block.rows*width]
			return data, a.read(block, data)
		}
		rows := min(step, w.rows-i*step)
		for at := 0; at < rows; {
			n, err := a.view(window{w.row + i*step + at, rows - at, w.col, w.cols}, span, read, look)
			if err != nil {
				return err
			}
			at += n
		}
		lock.Lock()
		defer lock.Unlock()
		if done += rows; progress != nil {
			progress(float64(done) / float64(w.rows))
		}
		return nil
	})
}

// hasRepeat reports whether two hashes are equal, or one is zero. A map would take most of a short survey's time.
func hasRepeat(hashes []uint64) bool {
	table := make([]uint64, 1<<bits.Len(uint(len(hashes)*3/2)))
	last := uint64(len(table) - 1)
	for _, hash := range hashes {
		at := hash & last
		for table[at] != 0 && table[at] != hash {
			at = (at + 1) & last
		}
		if table[at] == hash {
			return true
		}
		table[at] = hash
	}
	return false
}

// mayBeFlat looks at the first eight bytes of a row and, if it has them, at those a sample further on.
func mayBeFlat(row []byte, size int) bool {
	const signs = 0x8080808080808080
	return len(row) < 8+size || (binary.LittleEndian.Uint64(row)^binary.LittleEndian.Uint64(row[size:]))&^signs == 0
}

func isFlat(row []byte, d dtype) bool {
	if bytes.Equal(row[d.size:], row[:len(row)-d.size]) {
		return true
	}
	for i, b := range row { // a float's zero may have either sign
		if d.kind != 'f' || b != 0 && (b != 0x80 || (i+1)%d.size != 0) {
			return false
		}
	}
	return true
}

// probe finds the flat and the unlabelled traces of a block, and keeps some fingerprints of the others.
func (s *survey) probe(w window, table simd.Table) error {
	a := s.uncropped
	unlabelled, err := s.blankLabels(w)
	if err != nil {
		return err
	}
	below := uint64(math.MaxUint64) / uint64(1+(a.rows-1)/maxPrints)
	var flat []int
	piece := borrowPiece()
	defer returnPiece(piece)
	prints, kept := slices.Grow(viewAs[uint64](piece[:])[:0], w.rows)[:w.rows], 0
	var whole []byte
	width, stuck, before := w.cols*a.size, false, uint64(0)
	for i := 0; i < w.rows && w.cols >= fewestSamples; i++ {
		row := table.Bytes[i*table.Stride:][:width]
		if mayBeFlat(row, a.size) && isFlat(row, a.dtype) {
			if whole == nil {
				whole = aligned(a.cols * a.size)
			}
			if err := a.readRows(w.row+i, 1, whole); err != nil {
				return err
			}
			if row = whole; isFlat(row, a.dtype) {
				flat = append(flat, w.row+i)
				continue
			}
		}
		sum := maphash.Bytes(s.seed, row)
		// Without a branch on the sum, the next rows are fetched meanwhile.
		_, above := bits.Sub64(below, sum, 0)
		stuck, before, prints[kept] = stuck || sum == before, sum, sum
		kept += 1 - int(above)
	}
	s.lock.Lock()
	defer s.lock.Unlock()
	for _, row := range flat {
		s.flat.Add(row)
	}
	for _, row := range unlabelled {
		if !s.flat.Has(row) {
			s.unlabelled.Add(row)
		}
	}
	s.probes, s.suspect = append(s.probes, prints[:kept]...), s.suspect || stuck
	return nil
}

// blankLabels returns the rows of w whose plaintext is zeros, as is their ciphertext or, failing one, their key.
func (s *survey) blankLabels(w window) (rows []int, err error) {
	columns := []*array{s.fields[fieldPlaintext], cmp.Or(s.fields[fieldCiphertext], s.fields[fieldKey])}
	for k, a := range columns {
		if a == nil || a.cols < 8 || k > 0 && len(rows) == 0 {
			return nil, nil
		}
		var blank []int
		filled := false
		err := a.eachRun(w.row, w.rows, func(first int, data []byte) {
			for at := 0; at < len(data); at += a.cols {
				if binary.LittleEndian.Uint64(data[at:]) != 0 || !isZero(data[at:][:a.cols]) {
					filled = true
				} else if _, found := slices.BinarySearch(rows, first+at/a.cols); found || k == 0 {
					blank = append(blank, first+at/a.cols)
				}
			}
		})
		// A column that is all zeros, such as a zero key, says nothing of one trace.
		if err != nil || k > 0 && !filled && s.startsBlank(a) {
			return nil, err
		}
		rows = blank
	}
	return rows, nil
}

func (s *survey) startsBlank(a *array) bool {
	n := min(a.rows, 16)
	data := make([]byte, n*a.cols)
	return a.readRows(0, n, data) == nil && isZero(data)
}

// fingerprint keeps one of each trace in a block that has not been found faulty.
func (s *survey) fingerprint(w window, table simd.Table) error {
	prints, width := make([]fingerprint, w.rows), w.cols*s.uncropped.size
	for i := range prints {
		prints[i] = fingerprint{samples: maphash.Bytes(s.seed, table.Bytes[i*table.Stride:][:width]), row: w.row + i}
	}
	for _, field := range blockFields() {
		a := s.fields[field]
		if a == nil || a.cols == 0 {
			continue
		}
		err := a.eachRun(w.row, w.rows, func(first int, data []byte) {
			for i := range len(data) / a.cols {
				p := &prints[first-w.row+i]
				p.labels = 31*p.labels + maphash.Bytes(s.seed, data[i*a.cols:][:a.cols])
			}
		})
		if err != nil {
			return err
		}
	}
	prints = slices.DeleteFunc(prints, func(p fingerprint) bool { return s.flat.Has(p.row) || s.unlabelled.Has(p.row) })
	s.lock.Lock()
	defer s.lock.Unlock()
	s.prints = append(s.prints, prints...)
	return nil
}

// repeats marks each trace that equals an earlier one. A fault copies a trace with its labels, or a run of traces,
// or the one before. Where others are equal too, the samples have so little noise that equal or flat ones are
// no sign of a fault, and it returns nil.
func (s *survey) repeats() *screen.Marks {
	slices.SortFunc(s.prints, func(a, b fingerprint) int {
		return cmp.Or(cmp.Compare(a.samples, b.samples), a.row-b.row)
	})
	earlier := make([]int32, s.Len()+2) // at row+1, the last equal trace's row+1
	var groups [][]fingerprint          // of equal traces
	for from, to := 0, 0; from < len(s.prints); from = to {
		for to++; to < len(s.prints) && s.prints[to].samples == s.prints[from].samples; to++ {
			earlier[s.prints[to].row+1] = int32(s.prints[to-1].row + 1)
		}
		if to > from+1 {
			groups = append(groups, s.prints[from:to])
		}
	}
	labelled := s.fields[fieldPlaintext] != nil || s.fields[fieldCiphertext] != nil
	marks, chance := new(screen.Marks), 0
	for _, group := range groups {
		if labelled && s.noiseless(group) {
			continue
		}
		for i, p := range group[1:] {
			at, was := int32(p.row+1), earlier[p.row+1]
			inRun := was == at-1 || was > 1 && earlier[at-1] == was-1 || earlier[at+1] == was+1
			if marks.Add(p.row); !inRun && (!labelled || p.labels != group[i].labels) {
				chance++
			}
		}
	}
	if chance > 1 && 20*chance > marks.Count() {
		return nil
	}
	return marks
}

// noiseless reports whether a group of equal traces is the whole fixed group of a simulation without noise.
func (s *survey) noiseless(group []fingerprint) bool {
	if 5*len(group) < len(s.prints) || len(group) == len(s.prints) {
		return false
	}
	return !slices.ContainsFunc(s.prints, func(p fingerprint) bool {
		return (p.samples == group[0].samples) != (p.labels == group[0].labels)
	})
}
