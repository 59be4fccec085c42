// Package hdf5 reads and writes tables of numbers through libhdf5, which it
// loads on first use. It binds only calls that are the same from 1.10.5 on.
package hdf5

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// ErrNoLibrary says what to install.
var ErrNoLibrary = errors.New("HDF5 files need libhdf5 1.10.5 or later: " +
	"sudo apt install libhdf5-103-1 (libhdf5-310 from Debian 13 on)")

// id is a hid_t. Zero stands for the default property list, the whole dataspace and the default error stack.
type id = int64

// Values of the library's enumerations.
const (
	classInteger, classFloat, classCompound, classEnum, classArray = 0, 1, 6, 8, 10
	layoutChunked, layoutVirtual                                   = 2, 3
	objectGroup                                                    = 2
	closeStrong                                                    = 3 // closing a file closes all that is open in it
	createExclusive                                                = 4
)

// errorRecord is an H5E_error2_t.
type errorRecord struct {
	_           [3]id
	_           uint32
	_, _        *byte
	description *byte
}

// library is the loaded libhdf5. Its functions are for use within do.
//
//nolint:revive // The fields are bound by their C names.
type library struct {
	handle uintptr
	lock   sync.Mutex // not every build of the library is thread-safe
	walker uintptr    // a C function that keeps the deepest error's words in cause
	cause  string
	opened []id // to release at the end of do

	H5open             func() int32
	H5free_memory      func(p *byte) int32
	H5Eset_auto2       func(stack id, report, data uintptr) int32
	H5Ewalk2           func(stack id, direction int32, visit, data uintptr) int32
	H5Idec_ref         func(object id) int32
	H5Iinc_ref         func(object id) int32
	H5Iget_type        func(object id) int32
	H5Fopen            func(path string, flags uint32, access id) id
	H5Fcreate          func(path string, flags uint32, creation, access id) id
	H5Fclose           func(file id) int32
	H5Oopen            func(at id, path string, access id) id
	H5Gcreate2         func(at id, path string, link, creation, access id) id
	H5Gget_info        func(group id, info *[4]uint64) int32
	H5Lget_name_by_idx func(at id, group string, index, order int32, n uint64, name []byte, size uintptr, access id) int64

	H5Pcreate             func(class id) id
	H5Pset_fclose_degree  func(list id, degree int32) int32
	H5Pset_chunk_cache    func(list id, slots, bytes uintptr, eviction float64) int32
	H5Pget_layout         func(list id) int32
	H5Pget_chunk          func(list id, rank int32, dims *[maxRank]uint64) int32
	H5Pget_external_count func(list id) int32

	H5Dopen2            func(at id, path string, access id) id
	H5Dcreate2          func(at id, path string, datatype, space, link, creation, access id) id
	H5Dget_type         func(dataset id) id
	H5Dget_space        func(dataset id) id
	H5Dget_create_plist func(dataset id) id
	H5Dget_storage_size func(dataset id) uint64
	H5Dget_num_chunks   func(dataset, space id, n *uint64) int32
	H5Dread             func(dataset, memoryType, memorySpace, fileSpace, transfer id, data []byte) int32
	H5Dwrite            func(dataset, memoryType, memorySpace, fileSpace, transfer id, data []byte) int32

	H5Screate_simple             func(rank int32, dims, most *[maxRank]uint64) id
	H5Sget_simple_extent_dims    func(space id, dims, most *[maxRank]uint64) int32
	H5Sget_simple_extent_npoints func(space id) int64
	H5Sselect_hyperslab          func(space id, operation int32, start, stride, count, block *[maxRank]uint64) int32

	H5Tget_class         func(datatype id) int32
	H5Tget_size          func(datatype id) uintptr
	H5Tget_precision     func(datatype id) uintptr
	H5Tget_offset        func(datatype id) int32
	H5Tget_member_offset func(datatype id, n uint32) uintptr
	H5Tget_sign          func(datatype id) int32
	H5Tget_super         func(datatype id) id
	H5Tget_nmembers      func(datatype id) int32
	H5Tget_member_name   func(datatype id, n uint32) *byte
	H5Tget_member_type   func(datatype id, n uint32) id
	H5Tget_array_dims2   func(datatype id, dims *[maxRank]uint64) int32
	H5Tarray_create2     func(base id, rank uint32, dims *[maxRank]uint64) id
	H5Tcreate            func(class int32, size uintptr) id
	H5Tinsert            func(compound id, name string, offset uintptr, member id) int32

	H5Aget_num_attrs func(object id) int32
	H5Aopen_by_idx   func(at id, object string, index, order int32, n uint64, access, linkAccess id) id
	H5Aget_name      func(attribute id, size uintptr, name []byte) int64
	H5Aget_type      func(attribute id) id
	H5Aget_space     func(attribute id) id
	H5Aread          func(attribute, memoryType id, data []byte) int32
	H5Acreate2       func(at id, name string, datatype, space, creation, access id) id
	H5Awrite         func(attribute, memoryType id, data *float64) int32
}

// maxRank is H5S_MAX_RANK.
const maxRank = 32

//nolint:gochecknoglobals // A C library, its state and the callbacks into Go are one to a process.
var shared = sync.OnceValues(func() (*library, error) {
	return load("libhdf5_serial.so.103", "libhdf5_serial.so.310", "libhdf5_serial.so.200", "libhdf5_serial.so",
		"libhdf5.so.310", "libhdf5.so.200", "libhdf5.so.103", "libhdf5.so")
})

func load(names ...string) (*library, error) {
	for _, name := range names {
		if handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL); err == nil {
			return bind(handle)
		}
	}
	return nil, ErrNoLibrary
}

func bind(handle uintptr) (*library, error) {
	l := &library{handle: handle}
	for field, value := range reflect.ValueOf(l).Elem().Fields() {
		if field.Type.Kind() != reflect.Func {
			continue
		}
		address, err := purego.Dlsym(handle, field.Name)
		if err != nil {
			return nil, fmt.Errorf("%w: the one installed lacks %s", ErrNoLibrary, field.Name)
		}
		purego.RegisterFunc(value.Addr().Interface(), address)
	}
	l.walker = purego.NewCallback(func(n uint32, record *errorRecord, _ uintptr) int32 {
		if n == 0 {
			l.cause = unix.BytePtrToString(record.description)
		}
		return 0
	})
	return l, l.do(func() { check(l, l.H5open()) })
}

// failure carries an error from check up to do, which spares each of many C calls its own test.
type failure struct{ error }

// do runs calls into the library, and releases what they passed to temporary.
func (l *library) do(calls func()) (err error) {
	l.lock.Lock()
	defer l.lock.Unlock()
	// A thread-safe build keeps errors, and whether to print them, for each thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	l.H5Eset_auto2(0, 0, 0)
	defer func() {
		for _, object := range l.opened {
			l.H5Idec_ref(object)
		}
		l.opened = l.opened[:0]
		switch r := recover().(type) {
		case nil:
		case failure:
			err = r.error
		default:
			panic(r)
		}
	}()
	calls()
	return nil
}

// check ends do with the library's own words if result is negative.
func check[T int32 | int64](l *library, result T) T {
	if result < 0 {
		l.cause = "unknown error"
		l.H5Ewalk2(0, 0, l.walker, 0)
		refuse("libhdf5: %s", l.cause)
	}
	return result
}

func refuse(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

// temporary checks a new object, which lasts until do returns.
func (l *library) temporary(object id) id {
	l.opened = append(l.opened, check(l, object))
	return object
}

// keep makes a temporary object last until its file is closed.
func (l *library) keep(object id) id {
	check(l, l.H5Iinc_ref(object))
	return object
}

// constant returns one of the library's predefined types or classes.
func (l *library) constant(name string) id {
	address, err := purego.Dlsym(l.handle, name)
	if err != nil {
		refuse("%w: the one installed lacks %s", ErrNoLibrary, name)
	}
	return **(**id)(unsafe.Pointer(&address))
}
