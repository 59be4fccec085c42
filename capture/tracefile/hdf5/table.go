package hdf5

import (
	"fmt"
	"math"

	"golang.org/x/sys/unix"
)

// Table is a dataset, or one member of a compound dataset, seen as rows of numbers.
// Its Number is zero if it is not that.
type Table struct {
	Column
	Rows int

	file    *File
	dataset id
	rank    int
	// members are the compound's members that one transfer moves; none in a plain dataset.
	members []member
}

// member is a Column of a compound, and whether the file has it as an array, even one of a single number.
type member struct {
	Column
	array bool
}

// Tables opens a dataset as one table or, if it is a vector of compounds, as one for each member.
func (f *File) Tables(path string) (tables []*Table, err error) {
	var cache uintptr
	if err := f.do(func() { cache = f.checkStorage(f.temporary(f.H5Dopen2(f.id, path, 0))) }); err != nil {
		return nil, err
	}
	// The cache's size is fixed by whoever opens a dataset first, so it was closed in between.
	err = f.do(func() {
		access := f.temporary(f.H5Pcreate(f.constant("H5P_CLS_DATASET_ACCESS_ID_g")))
		check(f.library, f.H5Pset_chunk_cache(access, 10007, cache, 1))
		dataset := f.keep(f.temporary(f.H5Dopen2(f.id, path, access)))
		datatype := f.temporary(f.H5Dget_type(dataset))
		dims := f.dimensions(dataset)
		whole := Table{Column: Column{Width: 1}, Rows: 1, file: f, dataset: dataset, rank: len(dims)}
		if len(dims) > 0 {
			whole.Rows = int(dims[0])
		}
		if len(dims) == 1 && f.H5Tget_class(datatype) == classCompound {
			for n := range counted(check(f.library, f.H5Tget_nmembers(datatype)), path) {
				t, m := whole, f.member(datatype, uint32(n))
				t.Column, t.members = m.Column, []member{m}
				tables = append(tables, &t)
			}
			return
		}
		if len(dims) == 1 || len(dims) == 2 {
			whole.Number = f.number(datatype)
		}
		if len(dims) == 2 {
			whole.Width = int(dims[1])
		}
		tables = []*Table{&whole}
	})
	return tables, err
}

func (l *library) dimensions(dataset id) []uint64 {
	var dims [maxRank]uint64
	rank := check(l, l.H5Sget_simple_extent_dims(l.temporary(l.H5Dget_space(dataset)), &dims, nil))
	for _, n := range dims {
		if n > math.MaxInt32 {
			refuse("its shape is %v, and the limit is %d along each side", dims[:rank], math.MaxInt32)
		}
	}
	return dims[:rank]
}

func (l *library) member(compound id, n uint32) (m member) {
	name := l.H5Tget_member_name(compound, n)
	m.Name, m.Width = unix.BytePtrToString(name), 1
	l.H5free_memory(name)
	datatype := l.temporary(l.H5Tget_member_type(compound, n))
	size := l.H5Tget_size(datatype)
	sound(size > 0 && l.H5Tget_member_offset(compound, n)+size <= l.H5Tget_size(compound))
	if m.array = l.H5Tget_class(datatype) == classArray; m.array {
		var dims [maxRank]uint64
		if l.H5Tget_array_dims2(datatype, &dims) != 1 || dims[0] > MaxMemberWidth {
			return m
		}
		m.Width, datatype = int(dims[0]), l.temporary(l.H5Tget_super(datatype))
		sound(l.H5Tget_class(datatype) > classFloat || size == uintptr(m.Width)*l.H5Tget_size(datatype))
	}
	m.Number = l.number(datatype)
	return m
}

// checkStorage refuses a dataset that the file does not hold in full, because the library
// would make up zeros for the rest. It returns the cache that reading row after row needs.
func (l *library) checkStorage(dataset id) (cacheBytes uintptr) {
	const unwritten = "its shape promises more than was written: %.0f of %.0f %s are there"
	dims, creation := l.dimensions(dataset), l.temporary(l.H5Dget_create_plist(dataset))
	space, size := l.temporary(l.H5Dget_space(dataset)), float64(l.H5Tget_size(l.temporary(l.H5Dget_type(dataset))))
	layout := l.H5Pget_layout(creation)
	if layout == layoutVirtual || l.H5Pget_external_count(creation) > 0 {
		refuse("its data is in other files: copy it into this one with h5repack -l CONTI")
	}
	if layout != layoutChunked {
		held, want := float64(l.H5Dget_storage_size(dataset)), size*float64(l.H5Sget_simple_extent_npoints(space))
		if held < want {
			refuse(unwritten, held, want, "bytes")
		}
		return 0
	}
	var chunk [maxRank]uint64
	check(l, l.H5Pget_chunk(creation, maxRank, &chunk))
	want, band := 1.0, 1.0 // chunks in all, and across one row
	for i, n := range dims {
		along := math.Ceil(float64(n) / float64(max(1, chunk[i])))
		want, size = want*along, size*float64(chunk[i])
		if i > 0 {
			band *= along
		}
	}
	if size > maxChunkBytes {
		refuse("its chunks have %.0f bytes, and the limit is %d: split them with h5repack", size, maxChunkBytes)
	}
	var held uint64
	if check(l, l.H5Dget_num_chunks(dataset, space, &held)); float64(held) < want {
		refuse(unwritten, float64(held), want, "chunks")
	}
	return uintptr(max(size, min(2*band*size, maxCacheBytes)))
}

// CreateTable makes a contiguous dataset, as h5py does by default. One unnamed column gives a matrix or, if
// its Width is 0, a vector. Named columns give a vector of packed compounds of arrays, written as whole rows.
func (f *File) CreateTable(path string, rows int, columns ...Column) (*Table, error) {
	t := &Table{Column: columns[0], Rows: rows, file: f, rank: 1}
	switch {
	case t.Name != "":
		t.Column = Column{Number: Number{'u', 1}}
		for _, c := range columns {
			t.members, t.Width = append(t.members, member{c, true}), t.Width+c.Width*c.Size
		}
	case t.Width > 0:
		t.rank = 2
	default:
		t.Width = 1
	}
	return t, f.do(func() {
		space := f.temporary(f.H5Screate_simple(int32(t.rank), &[maxRank]uint64{uint64(rows), uint64(t.Width)}, nil))
		t.dataset = f.keep(f.temporary(f.H5Dcreate2(f.id, path, t.memoryType(), space, 0, 0, 0)))
	})
}

func (t *Table) memoryType() id {
	l := t.file.library
	if t.members == nil {
		return l.memoryType(t.Number)
	}
	compound, offset := l.temporary(l.H5Tcreate(classCompound, uintptr(t.Width*t.Size))), 0
	for _, m := range t.members {
		datatype := l.memoryType(m.Number)
		if m.array {
			datatype = l.temporary(l.H5Tarray_create2(datatype, 1, &[maxRank]uint64{uint64(m.Width)}))
		}
		check(l, l.H5Tinsert(compound, m.Name, uintptr(offset), datatype))
		offset += m.Width * m.Size
	}
	return compound
}

// Read fills dst with cols numbers, from col on, of each of rows rows.
func (t *Table) Read(row, rows, col, cols int, dst []byte) error {
	if t.members == nil || cols == t.Width {
		return t.transfer(t.file.H5Dread, row, rows, col, cols, dst)
	}
	// The library cannot select within a member.
	whole := make([]byte, rows*t.Width*t.Size)
	err := t.transfer(t.file.H5Dread, row, rows, 0, t.Width, whole)
	for i := range rows {
		copy(dst[i*cols*t.Size:][:cols*t.Size], whole[(i*t.Width+col)*t.Size:])
	}
	return err
}

// Write stores whole rows from row on.
func (t *Table) Write(row, rows int, src []byte) error {
	return t.transfer(t.file.H5Dwrite, row, rows, 0, t.Width, src)
}

func (t *Table) transfer(move func(id, id, id, id, id, []byte) int32, row, rows, col, cols int, data []byte) error {
	if len(data) != rows*cols*t.Size {
		return fmt.Errorf("%d bytes for %d x %d numbers of %d", len(data), rows, cols, t.Size)
	}
	l := t.file.library
	return l.do(func() {
		start, count := [maxRank]uint64{uint64(row), uint64(col)}, [maxRank]uint64{uint64(rows), uint64(cols)}
		inFile, inMemory := l.temporary(l.H5Dget_space(t.dataset)), l.temporary(l.H5Screate_simple(int32(t.rank), &count, nil))
		check(l, l.H5Sselect_hyperslab(inFile, 0, &start, nil, &count, nil))
		check(l, move(t.dataset, t.memoryType(), inMemory, inFile, 0, data))
	})
}
