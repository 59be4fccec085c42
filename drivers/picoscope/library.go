package picoscope

import (
	"fmt"

	"github.com/ebitengine/purego"
)

// library holds the functions of libps5000a, in the order of their C arguments. h is the unit's handle.
type library struct {
	enumerateUnits     func(count *int16, serials *byte, length *int16) status
	openUnit           func(h *int16, serial *byte, resolution int32) status
	changePowerSource  func(h int16, state status) status
	getUnitInfo        func(h int16, text *byte, capacity int16, length *int16, info uint32) status
	maximumValue       func(h int16, value *int16) status
	getAnalogueOffset  func(h int16, inputRange, coupling int32, highest, lowest *float32) status
	setChannel         func(h int16, channel int32, enabled int16, coupling, inputRange int32, offset float32) status
	setBandwidthFilter func(h int16, channel, bandwidth int32) status
	setSimpleTrigger   func(h, enable int16, source int32, threshold int16, direction int32, delay uint32, autoTriggerMs int16) status
	getMaxSegments     func(h int16, segments *uint32) status
	memorySegments     func(h int16, segments uint32, maxSamples *int32) status
	setNoOfCaptures    func(h int16, captures uint32) status
	getTimebase2       func(h int16, timebase uint32, samples int32, intervalNs *float32, maxSamples *int32, segment uint32) status
	runBlock           func(h int16, before, after int32, timebase uint32, busyMs *int32, segment uint32, callback, parameter uintptr) status
	isReady            func(h int16, ready *int16) status
	stop               func(h int16) status
	getNoOfCaptures    func(h int16, captures *uint32) status
	setDataBuffer      func(h int16, channel int32, buffer *int16, samples int32, segment uint32, ratioMode int32) status
	getValues          func(h int16, start uint32, samples *uint32, ratio uint32, ratioMode int32, segment uint32, overflow *int16) status
	getValuesBulk      func(h int16, samples *uint32, firstSegment, lastSegment, ratio uint32, ratioMode int32, overflow *int16) status
	closeUnit          func(h int16) status
}

const (
	directionRising = 2
	ratioModeNone   = 0

	infoDriverVersion = 0
	infoVariant       = 3
	infoSerial        = 4
)

// loadLibrary opens path, or else the library under its usual names, and returns the name that worked.
func loadLibrary(path string) (*library, string, error) {
	names := []string{path}
	if path == "" {
		names = []string{"/opt/picoscope/lib/libps5000a.so", "libps5000a.so", "libps5000a.so.2"}
	}
	var first error
	for _, name := range names {
		handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_GLOBAL)
		if err == nil {
			l, err := bindLibrary(handle)
			return l, name, err
		}
		if first == nil {
			first = err
		}
	}
	return nil, "", first
}

func bindLibrary(handle uintptr) (*library, error) {
	l := new(library)
	for _, err := range []error{
		bind(handle, "EnumerateUnits", &l.enumerateUnits),
		bind(handle, "OpenUnit", &l.openUnit),
		bind(handle, "ChangePowerSource", &l.changePowerSource),
		bind(handle, "GetUnitInfo", &l.getUnitInfo),
		bind(handle, "MaximumValue", &l.maximumValue),
		bind(handle, "GetAnalogueOffset", &l.getAnalogueOffset),
		bind(handle, "SetChannel", &l.setChannel),
		bind(handle, "SetBandwidthFilter", &l.setBandwidthFilter),
		bind(handle, "SetSimpleTrigger", &l.setSimpleTrigger),
		bind(handle, "GetMaxSegments", &l.getMaxSegments),
		bind(handle, "MemorySegments", &l.memorySegments),
		bind(handle, "SetNoOfCaptures", &l.setNoOfCaptures),
		bind(handle, "GetTimebase2", &l.getTimebase2),
		bind(handle, "RunBlock", &l.runBlock),
		bind(handle, "IsReady", &l.isReady),
		bind(handle, "Stop", &l.stop),
		bind(handle, "GetNoOfCaptures", &l.getNoOfCaptures),
		bind(handle, "SetDataBuffer", &l.setDataBuffer),
		bind(handle, "GetValues", &l.getValues),
		bind(handle, "GetValuesBulk", &l.getValuesBulk),
		bind(handle, "CloseUnit", &l.closeUnit),
	} {
		if err != nil {
			return nil, err
		}
	}
	return l, nil
}

func bind[F any](handle uintptr, name string, function *F) error {
	symbol, err := purego.Dlsym(handle, "ps5000a"+name)
	if err != nil {
		return err
	}
	purego.RegisterFunc(function, symbol)
	return nil
}

// status is a PICO_STATUS.
type status uint32

const (
	statusOK              status = 0x00
	statusNotFound        status = 0x03
	statusInvalidTimebase status = 0x0E
	statusTooManySegments status = 0x1E
	statusNoCaptures      status = 0x5D
	statusAdapterPlugged  status = 0x119
	statusNoAdapter       status = 0x11A
	statusUndervoltage    status = 0x11C
	statusSlowPort        status = 0x11E
	statusPermissions     status = 0x03000040
	statusNoIPP           status = 0x10000001
)

// check turns the status of a call into an error. Unless the settings or the
// unit itself are at fault, the cure is to open the unit afresh, which also
// acknowledges a change of its power supply.
func (s status) check(call string) error {
	kind, why := kindLost, "the unit is unplugged or has stopped answering"
	switch s {
	case statusOK:
		return nil
	case statusAdapterPlugged, statusNoAdapter, statusSlowPort:
		why = "its power supply changed"
	case statusUndervoltage:
		why = "USB cannot feed the unit: connect its mains adapter"
	case 0x05, 0x24, 0x27, 0x43, 0x11D:
		why = "the unit is busy"
	case 0x18, 0x25, 0x3A, 0x3B, statusNoCaptures:
		kind, why = kindTrigger, "nothing was captured"
	case 0x0D, statusInvalidTimebase, 0x0F, 0x10, 0x11, 0x1D, statusTooManySegments, 0x45, 0x50, 0x11F, 0x120, 0x121, 0x122:
		kind, why = kindSettings, "this unit cannot do what bench.scope asks"
	case 0x01, 0x02, 0x04, 0x08, 0x0A, 0x4E:
		kind, why = kindBroken, "the unit reports a fault of its own: cut its power, then try Pico's own program"
	case statusPermissions:
		kind, why = kindPermission, "install the udev rule from docs/bench.md and plug the scope in again"
	case statusNoIPP:
		kind, why = kindNoLibrary, "install Pico's libpicoipp package"
	}
	return &fault{Kind: kind, Text: fmt.Sprintf("ps5000a%s gave status %#x: %s", call, uint32(s), why)}
}
