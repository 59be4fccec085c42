/*
 * A double of Pico's libps5000a with one 5444B attached: channel A is on the
 * simulated chip's supply, and its trigger pin is on channel B and on EXT.
 *
 * It is stricter than the real library. What that would answer with a status, it
 * answers alike; what that might let pass (a wrong order, a stale buffer, a second
 * thread, an automatic trigger) is a violation, which fails the test.
 */
#define _GNU_SOURCE
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "double.h"

typedef uint32_t status;
enum {
	OK = 0, NOT_FOUND = 0x03, NOT_RESPONDING = 0x07, INVALID_TIMEBASE = 0x0E, TOO_MANY_SEGMENTS = 0x1E,
	NO_ADAPTER = 0x11A, SLOW_PORT = 0x11E, CHANNELS_FOR_RESOLUTION = 0x121,
};
enum { A, B, C, D, EXT };
enum { AC, DC };
enum { BITS_8, BITS_12, BITS_14, BITS_15, BITS_16 };
enum { HANDLE = 0x4321, RISING = 2, SEGMENTS = 10000, RANGES = 11 };

static const char serial_number[] = "GO123/0456";
static const int bits[] = {8, 12, 14, 15, 16};
static const double volts[RANGES] = {0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20};

static struct {
	bool open;
	pid_t thread;
	status question; /* about power, still to be answered */
	int channels;
	int32_t resolution;
	struct { bool enabled, set; int32_t coupling, range; float offset; } input[4];
	bool trigger_set, trigger_wired;
	int64_t confirmed_timebase; /* -1 after any change of the inputs */
	uint32_t segments, captures;
	bool captures_set;
	enum { IDLE, RUNNING, STOPPED } state;
	int32_t samples;
	int recorded; /* the channel that the bench records */
	uint32_t done;
	int16_t *buffer[SEGMENTS];
	uint32_t buffers;
} unit;

static const char *fault; /* for the call in progress */

static status inject(const char *function)
{
	fault = take_fault(function + strlen("ps5000a"));
	if (!strcmp(fault, "crash"))
		*(volatile int *)(uintptr_t)8 = 0;
	while (!strcmp(fault, "hang"))
		pause();
	return strncmp(fault, "0x", 2) ? OK : (status)strtoul(fault, NULL, 16);
}

static status enter(const char *function, int16_t handle)
{
	if (!unit.open || handle != HANDLE)
		violate("%s: handle %d is not open", function, handle);
	if (gettid() != unit.thread)
		violate("%s: called on a second thread", function);
	if (unit.question)
		violate("%s: status %#x has not been acknowledged", function, unit.question);
	return unit_is("absent") ? NOT_RESPONDING : inject(function);
}

#define ENTER(handle) do { status s = enter(__func__, handle); if (s) return s; } while (0)
#define ENTER_AT_REST(handle) do { ENTER(handle); REQUIRE(unit.state != RUNNING); } while (0)

static int16_t max_code(void) { return unit.resolution == BITS_8 ? 32512 : 32767; }

static float offset_limit(int32_t range) { return range <= 4 ? 0.25f : range <= 7 ? 2.5f : 20; }

static int enabled_inputs(void)
{
	int n = 0;
	for (int c = 0; c < unit.channels; c++)
		n += unit.input[c].enabled;
	return n;
}

/* Of each segment, for all channels together. */
static int32_t room(void)
{
	int32_t memory = unit_is("small") ? 1 << 16 : unit.resolution == BITS_8 ? 1 << 29 : 1 << 28;
	return memory / (int32_t)unit.segments - 32;
}

/* In nanoseconds; 0 if there is no such timebase. */
static double interval(uint32_t n)
{
	uint32_t shared = enabled_inputs() > 2 ? 2 : enabled_inputs() > 1;
	switch (unit.resolution) {
	case BITS_8: return n < shared ? 0 : n < 3 ? 1 << n : (n - 2) * 8.0;
	case BITS_12: return n < 1 + shared ? 0 : n < 4 ? 1 << n : (n - 3) * 16.0;
	case BITS_16: return n < 4 ? 0 : (n - 3) * 16.0;
	default: return n < 3 ? 0 : (n - 2) * 8.0;
	}
}

status ps5000aEnumerateUnits(int16_t *count, char *serials, int16_t *length)
{
	REQUIRE(count && serials && length && *length >= (int)sizeof serial_number);
	*count = !unit_is("absent") && !unit_is("busy") && !unit_is("forbidden") && !unit.open;
	strcpy(serials, *count ? serial_number : "");
	*length = (int16_t)strlen(serials);
	return *count ? OK : NOT_FOUND;
}

status ps5000aOpenUnit(int16_t *handle, const char *serial, int32_t resolution)
{
	REQUIRE(handle && !unit.open);
	REQUIRE(resolution >= BITS_8 && resolution <= BITS_16);
	note("OpenUnit serial=%s bits=%d", serial ? serial : "any", bits[resolution]);
	*handle = unit_is("busy") ? -1 : 0;
	status injected = inject(__func__);
	if (injected)
		return injected;
	if (unit_is("absent") || unit_is("busy") || unit_is("forbidden") || (serial && strcmp(serial, serial_number)))
		return NOT_FOUND;
	memset(&unit, 0, sizeof unit);
	unit.open = true;
	unit.thread = gettid();
	unit.resolution = resolution;
	unit.channels = unit_is("no-adapter") ? 2 : 4;
	for (int c = 0; c < unit.channels; c++)
		unit.input[c].enabled = true;
	unit.confirmed_timebase = -1;
	unit.segments = unit.captures = 1;
	unit.question = unit_is("no-adapter") ? NO_ADAPTER : unit_is("usb2") ? SLOW_PORT : OK;
	*handle = HANDLE;
	return unit.question;
}

status ps5000aChangePowerSource(int16_t handle, status state)
{
	REQUIRE(unit.question && state == unit.question);
	unit.question = OK;
	ENTER(handle);
	note("ChangePowerSource %#x", state);
	return unit.question = state == NO_ADAPTER && unit_is("usb2") ? SLOW_PORT : OK;
}

status ps5000aGetUnitInfo(int16_t handle, char *text, int16_t capacity, int16_t *required, uint32_t info)
{
	ENTER(handle);
	REQUIRE(text && required && info <= 10);
	const char *value = info == 0 ? "double 1.0" : info == 3 ? "5444B" : info == 4 ? serial_number : "1";
	*required = (int16_t)(strlen(value) + 1);
	REQUIRE(capacity >= *required);
	strncpy(text, value, (size_t)capacity);
	return OK;
}

status ps5000aMaximumValue(int16_t handle, int16_t *value)
{
	ENTER(handle);
	REQUIRE(value);
	*value = max_code();
	return OK;
}

status ps5000aGetAnalogueOffset(int16_t handle, int32_t range, int32_t coupling, float *highest, float *lowest)
{
	ENTER(handle);
	REQUIRE(range >= 0 && range < RANGES && (coupling == AC || coupling == DC) && highest && lowest);
	*highest = offset_limit(range);
	*lowest = -*highest;
	return OK;
}

status ps5000aSetChannel(int16_t handle, int32_t channel, int16_t enabled, int32_t coupling, int32_t range, float offset)
{
	ENTER_AT_REST(handle);
	REQUIRE(channel >= 0 && channel < unit.channels);
	REQUIRE((enabled == 0 || enabled == 1) && (coupling == AC || coupling == DC));
	REQUIRE(range >= 0 && range < RANGES && fabsf(offset) <= offset_limit(range));
	unit.input[channel] = (__typeof__(unit.input[0])){enabled, true, coupling, range, offset};
	unit.confirmed_timebase = -1;
	unit.trigger_set = false;
	if (!enabled)
		return OK;
	note("SetChannel %c %s range=%g offset=%g", 'A' + channel, coupling ? "dc" : "ac", volts[range], offset);
	int most = unit.resolution == BITS_16 ? 1 : unit.resolution == BITS_15 ? 2 : 4;
	return enabled_inputs() > most ? CHANNELS_FOR_RESOLUTION : OK;
}

status ps5000aSetBandwidthFilter(int16_t handle, int32_t channel, int32_t bandwidth)
{
	ENTER_AT_REST(handle);
	REQUIRE(channel >= 0 && channel < unit.channels && unit.input[channel].enabled);
	REQUIRE(bandwidth == 0 || bandwidth == 1);
	note("SetBandwidthFilter %c %d", 'A' + channel, bandwidth);
	return OK;
}

status ps5000aSetSimpleTrigger(int16_t handle, int16_t enable, int32_t source, int16_t threshold, int32_t direction,
                               uint32_t delay, int16_t auto_trigger_ms)
{
	ENTER_AT_REST(handle);
	REQUIRE(enable == 1 && direction == RISING);
	REQUIRE(delay == 0);           /* sample 0 is the trigger */
	REQUIRE(auto_trigger_ms == 0); /* or a missed trigger would pass for a trace */
	double level = threshold * 5.0 / 32767;
	if (source != EXT) {
		REQUIRE(source >= 0 && source < unit.channels && unit.input[source].enabled);
		REQUIRE(unit.input[source].coupling == DC && abs(threshold) < max_code());
		level = threshold * volts[unit.input[source].range] / max_code() - unit.input[source].offset;
	}
	note("SetSimpleTrigger source=%d threshold=%d", source, threshold);
	unit.trigger_set = true;
	unit.trigger_wired = (source == B || source == EXT) && level > 0.2 && level < 3.1;
	return OK;
}

status ps5000aGetMaxSegments(int16_t handle, uint32_t *segments)
{
	ENTER(handle);
	REQUIRE(segments);
	*segments = SEGMENTS;
	return OK;
}

status ps5000aMemorySegments(int16_t handle, uint32_t segments, int32_t *max_samples)
{
	ENTER_AT_REST(handle);
	REQUIRE(segments > 0 && max_samples && unit.buffers == 0);
	if (segments > SEGMENTS)
		return TOO_MANY_SEGMENTS;
	unit.segments = segments;
	unit.captures_set = false;
	unit.state = IDLE;
	*max_samples = room();
	return OK;
}

status ps5000aSetNoOfCaptures(int16_t handle, uint32_t captures)
{
	ENTER_AT_REST(handle);
	REQUIRE(captures > 0 && captures <= unit.segments);
	unit.captures = captures;
	unit.captures_set = true;
	return OK;
}

status ps5000aGetTimebase2(int16_t handle, uint32_t timebase, int32_t samples, float *nanoseconds, int32_t *max_samples,
                           uint32_t segment)
{
	ENTER_AT_REST(handle);
	REQUIRE(samples > 0 && nanoseconds && max_samples && segment < unit.segments);
	for (int c = 0; c < unit.channels; c++)
		REQUIRE(unit.input[c].set);
	REQUIRE(enabled_inputs() > 0);
	if (interval(timebase) == 0)
		return INVALID_TIMEBASE;
	*nanoseconds = (float)interval(timebase);
	*max_samples = room() / enabled_inputs();
	unit.confirmed_timebase = timebase;
	return OK;
}

status ps5000aRunBlock(int16_t handle, int32_t before, int32_t after, uint32_t timebase, int32_t *busy_ms, uint32_t segment,
                       void *callback, void *parameter)
{
	ENTER_AT_REST(handle);
	REQUIRE(before == 0 && after > 0 && after <= room() / enabled_inputs());
	REQUIRE(timebase == unit.confirmed_timebase && unit.trigger_set && unit.captures_set);
	REQUIRE(busy_ms && segment == 0 && !callback && !parameter);
	REQUIRE(unit.buffers == 0);
	note("RunBlock timebase=%u samples=%d segments=%u captures=%u", timebase, after, unit.segments, unit.captures);
	*busy_ms = 0;
	unit.samples = after;
	unit.state = RUNNING;
	unit.recorded = unit.input[A].enabled ? A : B;
	/* The bench records with room to spare, so that it is this ADC that clips. */
	double span = 2 * (volts[unit.input[unit.recorded].range] + fabsf(unit.input[unit.recorded].offset));
	bench("arm %u %d %.12g %g %s\n", unit.captures, after, interval(timebase) * 1e-9, span, unit.recorded == A ? "power" : "trigger");
	return OK;
}

static uint32_t triggers(void)
{
	uint32_t seen = unit.trigger_wired && !unit_is("unwired") ? (uint32_t)bench("count\n") : 0;
	return seen < unit.captures ? seen : unit.captures;
}

status ps5000aIsReady(int16_t handle, int16_t *ready)
{
	ENTER(handle);
	REQUIRE(ready && unit.state == RUNNING);
	*ready = triggers() == unit.captures;
	return OK;
}

status ps5000aStop(int16_t handle)
{
	ENTER(handle);
	if (unit.state == RUNNING) {
		unit.done = triggers();
		unit.state = STOPPED;
	}
	return OK;
}

status ps5000aGetNoOfCaptures(int16_t handle, uint32_t *captures)
{
	ENTER(handle);
	REQUIRE(captures && unit.state == STOPPED && unit.captures > 1);
	*captures = unit.done;
	return OK;
}

static bool mapped(const int16_t *buffer)
{
	uintptr_t start = (uintptr_t)buffer & -(uintptr_t)getpagesize();
	return msync((void *)start, (uintptr_t)(buffer + unit.samples) - start, MS_ASYNC) == 0;
}

status ps5000aSetDataBuffer(int16_t handle, int32_t channel, int16_t *buffer, int32_t length, uint32_t segment, int32_t mode)
{
	ENTER_AT_REST(handle);
	REQUIRE(channel == unit.recorded && segment < unit.segments && mode == 0);
	REQUIRE(length == (buffer ? unit.samples : 0));
	int16_t *old = unit.buffer[segment];
	REQUIRE(!old || mapped(old));
	REQUIRE(!buffer || mapped(buffer));
	if (buffer && segment > 0 && unit.buffer[segment - 1])
		REQUIRE(labs(buffer - unit.buffer[segment - 1]) >= length);
	unit.buffers += (uint32_t)((buffer != NULL) - (old != NULL));
	unit.buffer[segment] = buffer;
	return OK;
}

/* digitise fills a buffer from the bench's next trace, and says whether it clipped. */
static bool digitise(int16_t *codes, float *trace)
{
	bench_read(trace, sizeof *trace * (size_t)unit.samples);
	double step = 1 << (16 - bits[unit.resolution]), top = floor(max_code() / step);
	double scale = max_code() / volts[unit.input[unit.recorded].range] / step;
	bool clipped = false;
	for (int32_t t = 0; t < unit.samples; t++) {
		double level = round((trace[t] + unit.input[unit.recorded].offset) * scale);
		clipped |= fabs(level) > top;
		codes[t] = (int16_t)(fmax(-top, fmin(top, level)) * step);
	}
	return clipped;
}

static status download(uint32_t *samples, uint32_t n, uint32_t ratio, int32_t mode, int16_t *overflow)
{
	REQUIRE(unit.state == STOPPED && n <= unit.done);
	REQUIRE(samples && *samples == (uint32_t)unit.samples && overflow && ratio == 1 && mode == 0);
	REQUIRE(unit.buffers == n);
	float *trace = malloc(sizeof *trace * (size_t)unit.samples);
	bench("fetch %u\n", n);
	for (uint32_t i = 0; i < n; i++) {
		REQUIRE(unit.buffer[i] && mapped(unit.buffer[i]));
		overflow[i] = (int16_t)(digitise(unit.buffer[i], trace) << unit.recorded);
		if (unit.recorded == A && unit_is("ringing"))
			overflow[i] |= 1 << B;
	}
	free(trace);
	if (!strcmp(fault, "short"))
		*samples -= 1;
	if (!strcmp(fault, "lost"))
		unit.buffer[n - 1][unit.samples / 2] = INT16_MIN;
	return OK;
}

status ps5000aGetValues(int16_t handle, uint32_t start, uint32_t *samples, uint32_t ratio, int32_t mode, uint32_t segment,
                        int16_t *overflow)
{
	ENTER(handle);
	REQUIRE(start == 0 && segment == 0 && unit.captures == 1);
	note("GetValues");
	return download(samples, 1, ratio, mode, overflow);
}

status ps5000aGetValuesBulk(int16_t handle, uint32_t *samples, uint32_t first, uint32_t last, uint32_t ratio, int32_t mode,
                            int16_t *overflow)
{
	ENTER(handle);
	REQUIRE(first == 0 && unit.captures > 1);
	note("GetValuesBulk 0-%u", last);
	return download(samples, last + 1, ratio, mode, overflow);
}

status ps5000aCloseUnit(int16_t handle)
{
	unit.question = OK;
	status result = enter(__func__, handle);
	for (uint32_t i = 0; i < SEGMENTS; i++)
		REQUIRE(!unit.buffer[i] || mapped(unit.buffer[i]));
	note("CloseUnit");
	unit.open = false;
	return result;
}
