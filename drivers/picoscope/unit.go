package picoscope

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/leakloop/leakloop/capture"
)

const (
	mostTraces = 4096
	// mostBytes bounds one download, to a few seconds of USB 2.
	mostBytes = 64 << 20
	// lostCode marks a sample that did not arrive.
	lostCode = math.MinInt16
)

// Identity describes an open unit.
type Identity struct {
	Library, Version string
	Model, Serial    string
	// USBPower and USB2 say that the unit runs without its mains adapter, or on a port slower than itself.
	USBPower, USB2 bool
	// Ranges are those that the settings allow.
	Ranges []float64
}

// unit drives one scope. It lives in the library's process, on one thread.
type unit struct {
	lib      *library
	settings Settings
	handle   int16
	channels int32 // usable
	maxCode  int16

	// Set by configure.
	source    int32 // the channel to download
	timebase  uint32
	samples   int
	window    time.Duration
	maxTraces int

	armed int // traces due; 0 when the unit is idle
}

func (u *unit) open(s Settings) (id Identity, err error) {
	u.settings = s
	if u.lib, id.Library, err = loadLibrary(s.Library); err != nil {
		return id, faultf(kindNoLibrary, "%v; install Pico's libps5000a package, or set bench.scope.library", err)
	}
	if err := u.connect(&id); err != nil {
		return id, err
	}
	for _, field := range []struct {
		info uint32
		text *string
	}{{infoDriverVersion, &id.Version}, {infoVariant, &id.Model}, {infoSerial, &id.Serial}} {
		var text [80]byte
		var length int16
		if err := u.lib.getUnitInfo(u.handle, &text[0], int16(len(text)), &length, field.info).check("GetUnitInfo"); err != nil {
			return id, err
		}
		*field.text = unix.ByteSliceToString(text[:])
	}
	// The model's second digit is its number of channels.
	u.channels = 2
	if strings.HasPrefix(id.Model, "54") && !id.USBPower {
		u.channels = 4
	}
	for _, name := range []string{s.Channel, s.Trigger} {
		if n := input(name); n >= u.channels && n != inputExternal {
			return id, faultf(kindSettings, "this %s has no channel %s, or needs its mains adapter for it: use A and B", id.Model, name)
		}
	}
	if err := u.lib.maximumValue(u.handle, &u.maxCode).check("MaximumValue"); err != nil {
		return id, err
	}
	id.Ranges, err = u.ranges()
	return id, err
}

// connect opens the unit and answers its questions about power.
func (u *unit) connect(id *Identity) error {
	var serial *byte
	if u.settings.Serial != "" {
		serial = &append([]byte(u.settings.Serial), 0)[0]
	}
	state := u.lib.openUnit(&u.handle, serial, resolution(u.settings.Resolution))
	switch {
	case state == statusPermissions, state == statusNoIPP:
		return state.check("OpenUnit")
	case u.handle < 0:
		return &fault{Kind: kindBusy}
	case u.handle == 0 && (state == statusNotFound || state == statusOK):
		return &fault{Kind: kindNotFound, Text: u.others()}
	}
	for range 2 {
		switch {
		case state == statusNoAdapter && !u.settings.AllowUSBPower:
			return faultf(kindSettings, "the unit has no mains adapter: connect it, or set bench.scope.allow_usb_power")
		case state == statusSlowPort && !u.settings.AllowUSB2:
			return faultf(kindSettings, "the unit is on a USB 2 port: move it, or set bench.scope.allow_usb2")
		case state == statusNoAdapter, state == statusSlowPort:
			id.USBPower = id.USBPower || state == statusNoAdapter
			id.USB2 = id.USB2 || state == statusSlowPort
			state = u.lib.changePowerSource(u.handle, state)
		}
	}
	return state.check("OpenUnit")
}

// others names the units that could have been opened instead; empty if there are none.
func (u *unit) others() string {
	var serials [512]byte
	count, length := int16(0), int16(len(serials))
	if u.lib.enumerateUnits(&count, &serials[0], &length) != statusOK || count == 0 || u.settings.Serial == "" {
		return ""
	}
	return fmt.Sprintf("bench.scope.serial is %s, but the free units are %s", u.settings.Serial, unix.ByteSliceToString(serials[:]))
}

// ranges leaves out those that cannot take the offset.
func (u *unit) ranges() (usable []float64, err error) {
	s := u.settings
	for _, volts := range inputRanges() {
		var highest, lowest float32
		if err := u.lib.getAnalogueOffset(u.handle, inputRange(volts), coupling(s.Coupling), &highest, &lowest).check("GetAnalogueOffset"); err != nil {
			return nil, err
		}
		if offset := float32(s.Offset); (s.Range == 0 || s.Range == volts) && lowest <= offset && offset <= highest {
			usable = append(usable, volts)
		}
	}
	if len(usable) == 0 {
		return nil, faultf(kindSettings, "an offset of %g V needs a wider bench.scope.range", s.Offset)
	}
	return usable, nil
}

// triggerRange is for a logic signal that swings to a little over twice its threshold.
func (u *unit) triggerRange() float64 {
	ranges := inputRanges()
	return ranges[slices.IndexFunc(ranges, func(volts float64) bool { return volts >= 3*u.settings.TriggerLevel })]
}

func (u *unit) configure(w capture.Window) (layout capture.Layout, err error) {
	s := u.settings
	u.source, u.maxTraces = input(s.Channel), 0
	if w.TriggerLine {
		if input(s.Trigger) == inputExternal {
			return layout, faultf(kindUnsupported, "EXT cannot be recorded: wire the trigger to a channel")
		}
		u.source, w.Range = input(s.Trigger), u.triggerRange()
	}
	if inputRange(w.Range) < 0 || w.Duration <= 0 {
		return layout, faultf(kindSettings, "cannot record %v on a range of %g V", w.Duration, w.Range)
	}
	if err := u.disarm(); err != nil {
		return layout, err
	}
	if err := u.setInputs(w); err != nil {
		return layout, err
	}
	if err := u.setTimebase(); err != nil {
		return layout, err
	}
	layout.Interval, layout.VoltsPerCode = interval(s.Resolution, u.timebase), w.Range/float64(u.maxCode)
	layout.Samples = int(math.Ceil(w.Duration.Seconds() / layout.Interval))
	u.samples, u.window = layout.Samples, w.Duration
	return layout, u.sizeSegments()
}

// setInputs switches off before it switches on, since the finer resolutions allow fewer channels than start enabled.
func (u *unit) setInputs(w capture.Window) error {
	s := u.settings
	trigger := input(s.Trigger)
	for channel := range u.channels {
		if err := u.lib.setChannel(u.handle, channel, 0, coupling("dc"), inputRange(5), 0).check("SetChannel"); err != nil {
			return err
		}
	}
	if !w.TriggerLine {
		if err := u.enable(u.source, coupling(s.Coupling), w.Range, s.Offset, s.BandwidthLimit); err != nil {
			return err
		}
	}
	// EXT has a scale of its own, whatever the resolution.
	threshold := s.TriggerLevel / externalVolts * math.MaxInt16
	if trigger != inputExternal {
		threshold = s.TriggerLevel / u.triggerRange() * float64(u.maxCode)
		if err := u.enable(trigger, coupling("dc"), u.triggerRange(), 0, false); err != nil {
			return err
		}
	}
	// With an automatic trigger, a capture that timed out would look like any other.
	const delay, waitForever = 0, 0
	return u.lib.setSimpleTrigger(u.handle, 1, trigger, int16(math.Round(threshold)), directionRising, delay, waitForever).check("SetSimpleTrigger")
}

func (u *unit) enable(channel, coupling int32, volts, offset float64, filter bool) error {
	if err := u.lib.setChannel(u.handle, channel, 1, coupling, inputRange(volts), float32(offset)).check("SetChannel"); err != nil {
		return err
	}
	var bandwidth int32
	if filter {
		bandwidth = 1
	}
	return u.lib.setBandwidthFilter(u.handle, channel, bandwidth).check("SetBandwidthFilter")
}

// inputsInUse counts the power channel even while it is off, so that the trigger line is recorded as the power is.
func (u *unit) inputsInUse() int {
	if input(u.settings.Trigger) == inputExternal {
		return 1
	}
	return 2
}

// setTimebase steps down from the nearest rate until the unit accepts one, and checks it against the manual's formula.
func (u *unit) setTimebase() error {
	bits := u.settings.Resolution
	u.timebase = max(u.timebase, nearestTimebase(bits, u.settings.SampleRate))
	for ; ; u.timebase++ {
		var nanoseconds float32
		var most int32
		state := u.lib.getTimebase2(u.handle, u.timebase, 1, &nanoseconds, &most, 0)
		if state == statusInvalidTimebase && u.timebase < 4 {
			continue
		}
		if err := state.check("GetTimebase2"); err != nil {
			return err
		}
		if want := interval(bits, u.timebase) * 1e9; math.Abs(float64(nanoseconds)/want-1) > 1e-4 {
			return faultf(kindBroken, "timebase %d is %g ns on this unit, not %g ns: it is no 5000A, B or D", u.timebase, nanoseconds, want)
		}
		return nil
	}
}

func (u *unit) spare() int {
	if u.settings.SpareSegment {
		return 1
	}
	return 0
}

// sizeSegments finds how many traces the unit's memory holds, which its channels share.
func (u *unit) sizeSegments() error {
	var segments uint32
	if err := u.lib.getMaxSegments(u.handle, &segments).check("GetMaxSegments"); err != nil {
		return err
	}
	for n := min(int(segments)-u.spare(), mostTraces, mostBytes/2/u.samples); n > 0; n /= 2 {
		var room int32
		if err := u.lib.memorySegments(u.handle, uint32(n+u.spare()), &room).check("MemorySegments"); err != nil {
			return err
		}
		if int(room)/u.inputsInUse() >= u.samples {
			u.maxTraces = n
			return nil
		}
	}
	return faultf(kindSettings, "a trace of %d samples is too long: lower bench.scope.sample_rate", u.samples)
}

func (u *unit) arm(n int) error {
	if n < 1 || n > u.maxTraces {
		return faultf(kindSettings, "armed for %d traces, but configured for at most %d", n, u.maxTraces)
	}
	if err := u.disarm(); err != nil {
		return err
	}
	// Both counts are set every time: one left over from rapid block stalls a single block.
	captures := uint32(n + u.spare())
	var room, busyMs int32
	if err := u.lib.memorySegments(u.handle, captures, &room).check("MemorySegments"); err != nil {
		return err
	}
	if err := u.lib.setNoOfCaptures(u.handle, captures).check("SetNoOfCaptures"); err != nil {
		return err
	}
	if err := u.lib.runBlock(u.handle, 0, int32(u.samples), u.timebase, &busyMs, 0, 0, 0).check("RunBlock"); err != nil {
		return err
	}
	u.armed = n
	time.Sleep(u.settings.ArmDelay)
	return nil
}

func (u *unit) disarm() error {
	if u.armed == 0 {
		return nil
	}
	u.armed = 0
	return u.lib.stop(u.handle).check("Stop")
}

// finish ends the capture, whose triggers are all in the past, and returns how many there were.
func (u *unit) finish() (int, error) {
	captures := u.armed + u.spare()
	// With a spare segment the unit never gets ready, and only the last window has to run out.
	patience := u.window + time.Millisecond
	if !u.settings.SpareSegment {
		patience += 250 * time.Millisecond
	}
	var ready int16
	for deadline := time.Now().Add(patience); ready == 0 && time.Now().Before(deadline); time.Sleep(200 * time.Microsecond) {
		if err := u.lib.isReady(u.handle, &ready).check("IsReady"); err != nil {
			return 0, err
		}
	}
	if err := u.disarm(); err != nil {
		return 0, err
	}
	if ready != 0 {
		return captures, nil
	}
	var done uint32
	if captures == 1 {
		return 0, nil
	}
	if state := u.lib.getNoOfCaptures(u.handle, &done); state != statusNoCaptures {
		return int(done), state.check("GetNoOfCaptures")
	}
	return 0, nil
}

// fetch returns the codes, in the machine's byte order, and which traces clipped.
func (u *unit) fetch(n int) (codes []byte, clipped []bool, err error) {
	if n != u.armed {
		return nil, nil, faultf(kindSettings, "asked for %d traces, but armed for %d", n, u.armed)
	}
	seen, err := u.finish()
	switch {
	case err != nil:
		return nil, nil, err
	case seen < n:
		return nil, nil, faultf(kindTrigger, "%d of %d arrived on %s", seen, n, u.settings.Trigger)
	case seen > n:
		return nil, nil, faultf(kindTrigger, "more than the %d that were due arrived on %s", n, u.settings.Trigger)
	}

	// The library keeps the pointers that it is given, so they point outside the Go heap.
	memory, err := unix.Mmap(-1, 0, 2*n*u.samples, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, nil, err
	}
	traces := slices.Collect(slices.Chunk(unsafe.Slice((*int16)(unsafe.Pointer(&memory[0])), n*u.samples), u.samples))
	clipped, err = u.download(traces)
	for segment := range traces {
		if state := u.lib.setDataBuffer(u.handle, u.source, nil, 0, uint32(segment), ratioModeNone); state != statusOK {
			// The library may still write there, so the memory goes only with this process.
			return nil, nil, faultf(kindLost, "ps5000aSetDataBuffer gave status %#x", uint32(state))
		}
	}
	defer unix.Munmap(memory) //nolint:errcheck // it is a whole mapping
	return slices.Clone(memory), clipped, err
}

func (u *unit) download(traces [][]int16) (clipped []bool, err error) {
	for segment, trace := range traces {
		if err := u.lib.setDataBuffer(u.handle, u.source, &trace[0], int32(len(trace)), uint32(segment), ratioModeNone).check("SetDataBuffer"); err != nil {
			return nil, err
		}
	}
	overflow := make([]int16, len(traces))
	samples := uint32(u.samples)
	if len(traces)+u.spare() == 1 {
		err = u.lib.getValues(u.handle, 0, &samples, 1, ratioModeNone, 0, &overflow[0]).check("GetValues")
	} else {
		err = u.lib.getValuesBulk(u.handle, &samples, 0, uint32(len(traces)-1), 1, ratioModeNone, &overflow[0]).check("GetValuesBulk")
	}
	if err != nil {
		return nil, err
	}
	if int(samples) != u.samples {
		return nil, faultf(kindLost, "%d of %d samples arrived", samples, u.samples)
	}
	clipped = make([]bool, len(traces))
	for i, trace := range traces {
		clipped[i] = overflow[i]>>u.source&1 != 0
		if !clipped[i] && slices.Contains(trace, lostCode) {
			return nil, faultf(kindLost, "samples were lost on the way")
		}
	}
	return clipped, nil
}

// close ignores failures, since the process ends next.
func (u *unit) close() {
	if u.handle > 0 {
		_ = u.disarm()
		u.lib.closeUnit(u.handle)
	}
}
