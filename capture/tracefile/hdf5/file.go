package hdf5

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// MaxMemberWidth bounds the numbers in one member of a compound.
const MaxMemberWidth = 1 << 16

// Limits on a file.
const (
	maxEntries        = 1024    // in a group, a compound or a list of attributes
	maxAttributeBytes = 1 << 16 // larger ones are not read
	maxChunkBytes     = 256 << 20
	// maxCacheBytes bounds the decompressed chunks that are kept for a dataset.
	maxCacheBytes = 128 << 20
)

// Number is a type of number: Kind 'i', 'u' or 'f', and a Size in bytes. In memory it is little-endian.
// The zero Number stands for anything else, such as a string.
type Number struct {
	Kind byte
	Size int
}

// Column is a member of a compound, or the whole of a plain dataset: Width numbers in each row.
type Column struct {
	Name string // empty in a plain dataset
	Number
	Width int
}

// File is an open HDF5 file. Its methods, and those of its tables, may be called from several goroutines.
type File struct {
	*library
	id id
}

// Open opens a file for reading.
func Open(path string) (*File, error) {
	return start(func(l *library, access id) id { return l.H5Fopen(path, 0, access) })
}

// Create makes a new file.
func Create(path string) (*File, error) {
	return start(func(l *library, access id) id { return l.H5Fcreate(path, createExclusive, 0, access) })
}

func start(open func(l *library, access id) id) (*File, error) {
	l, err := shared()
	if err != nil {
		return nil, err
	}
	f := &File{library: l}
	return f, l.do(func() {
		access := l.temporary(l.H5Pcreate(l.constant("H5P_CLS_FILE_ACCESS_ID_g")))
		check(l, l.H5Pset_fclose_degree(access, closeStrong))
		f.id = check(l, open(l, access))
	})
}

// Close closes the file and its tables. It is harmless to call again.
func (f *File) Close() error {
	return f.do(func() {
		if file := f.id; file != 0 {
			f.id = 0
			check(f.library, f.H5Fclose(file))
		}
	})
}

// Entry is an object in a group.
type Entry struct {
	Name  string
	Group bool
}

// List returns the objects in a group, by name.
func (f *File) List(group string) (entries []Entry, err error) {
	err = f.do(func() {
		at := f.temporary(f.H5Oopen(f.id, group, 0))
		var info [4]uint64 // an H5G_info_t, whose second word counts the links
		check(f.library, f.H5Gget_info(at, &info))
		name := make([]byte, 1024)
		for n := range counted(info[1], group) {
			check(f.library, f.H5Lget_name_by_idx(at, ".", 0, 0, n, name, uintptr(len(name)), 0))
			e := Entry{Name: unix.ByteSliceToString(name)}
			e.Group = f.H5Iget_type(f.temporary(f.H5Oopen(at, e.Name, 0))) == objectGroup
			entries = append(entries, e)
		}
	})
	return entries, err
}

func counted[T int32 | uint64](n T, where string) T {
	if n > maxEntries {
		refuse("%s has %d entries, and the limit is %d", where, n, maxEntries)
	}
	return n
}

// Attribute is a small named value. Data is empty unless it holds numbers.
type Attribute struct {
	Name string
	Number
	Data []byte
}

// Attributes returns those of a group or dataset.
func (f *File) Attributes(path string) (all []Attribute, err error) {
	err = f.do(func() {
		at := f.temporary(f.H5Oopen(f.id, path, 0))
		name := make([]byte, 1024)
		for n := range counted(check(f.library, f.H5Aget_num_attrs(at)), path) {
			attribute := f.temporary(f.H5Aopen_by_idx(at, ".", 0, 0, uint64(n), 0, 0))
			check(f.library, f.H5Aget_name(attribute, uintptr(len(name)), name))
			a := Attribute{Name: unix.ByteSliceToString(name), Number: f.number(f.temporary(f.H5Aget_type(attribute)))}
			count := f.H5Sget_simple_extent_npoints(f.temporary(f.H5Aget_space(attribute)))
			if a.Size > 0 && count > 0 && count <= int64(maxAttributeBytes/a.Size) {
				a.Data = make([]byte, int(count)*a.Size)
				check(f.library, f.H5Aread(attribute, f.memoryType(a.Number), a.Data))
			}
			all = append(all, a)
		}
	})
	return all, err
}

// SetAttribute gives a group a new attribute.
func (f *File) SetAttribute(group, name string, value float64) error {
	return f.do(func() {
		at, scalar := f.temporary(f.H5Oopen(f.id, group, 0)), f.temporary(f.H5Screate_simple(0, nil, nil))
		double := f.memoryType(Number{'f', 8})
		check(f.library, f.H5Awrite(f.temporary(f.H5Acreate2(at, name, double, scalar, 0, 0)), double, &value))
	})
}

// CreateGroup makes a new group.
func (f *File) CreateGroup(path string) error {
	return f.do(func() { f.temporary(f.H5Gcreate2(f.id, path, 0, 0, 0)) })
}

// number returns the Number that holds every value of a datatype.
func (l *library) number(datatype id) Number {
	size := int(l.H5Tget_size(datatype))
	if size != 1 && size != 2 && size != 4 && size != 8 {
		return Number{}
	}
	class := l.H5Tget_class(datatype)
	if class == classInteger || class == classFloat {
		bits := int(l.H5Tget_precision(datatype))
		sound(bits > 0 && int(l.H5Tget_offset(datatype))+bits <= 8*size)
	}
	switch class {
	case classEnum: // h5py's bool
		return l.number(l.temporary(l.H5Tget_super(datatype)))
	case classFloat:
		return Number{'f', max(size, 4)}
	case classInteger:
		return Number{"ui"[min(1, check(l, l.H5Tget_sign(datatype)))], size}
	}
	return Number{}
}

// sound refuses a type whose parts lie outside it, which the library would follow into a crash.
func sound(ok bool) {
	if !ok {
		refuse("the description of its type is damaged")
	}
}

func (l *library) memoryType(n Number) id {
	family := map[byte]string{'i': "STD_I", 'u': "STD_U", 'f': "IEEE_F"}[n.Kind]
	return l.constant(fmt.Sprintf("H5T_%s%dLE_g", family, 8*n.Size))
}
