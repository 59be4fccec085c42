// Package api holds what the daemon and its clients agree on: the messages, the
// limits and the files of the state folder that lead a client to the daemon.
package api

import (
	_ "embed" // the description
	"time"

	"github.com/leakloop/leakloop/daemon/result"
)

// OpenAPI describes every route.
//
//go:embed openapi.yaml
var OpenAPI []byte

// DefaultAddress is where the daemon listens unless told otherwise.
const DefaultAddress = "127.0.0.1:17825"

// The files of the state folder that clients read. URLFile is there while the daemon runs.
const (
	TokenFile = "token"
	URLFile   = "url"
)

// Limits on a request. The firmware of a 256 KB chip is far below them.
const (
	MaxUploadBytes = 32 << 20 // once unpacked
	MaxUploadFiles = 2000
	MaxPathBytes   = 255
	MaxPathDepth   = 16
)

// IdempotencyHeader names a request, so that repeating it starts nothing more.
const IdempotencyHeader = "Idempotency-Key"

// The fields of a multipart request for a campaign.
const (
	FieldSettings = "settings" // YAML
	FieldSet      = "set"      // KEY=VALUE, any number
	FieldSource   = "source"   // one file of a folder, any number; the file name is its path in the folder
	FieldArchive  = "archive"  // a folder as .tar.gz
	FieldImage    = "image"    // a finished image
)

// PausedOnRequest is the cause of a pause that no fault brought about.
const PausedOnRequest = "paused on request"

// Entry is a campaign's line in the queue.
type Entry struct {
	ID      string       `json:"id"`
	Name    string       `json:"name"`
	State   result.State `json:"state"`
	Cause   string       `json:"cause,omitempty"`
	Created time.Time    `json:"created,omitzero"`
	Cycles  int          `json:"cycles_done"`
	Planned int          `json:"cycles_planned"`
	// Outcome is the verdict's, once there is one.
	Outcome result.Outcome `json:"outcome,omitempty"`
	// Missed says that a threshold under require: was not met.
	Missed bool `json:"missed,omitempty"`
	// Progress is there while the campaign runs.
	Progress *result.Progress `json:"progress,omitempty"`
}

// Final reports whether the campaign will never run again.
func (e Entry) Final() bool {
	return e.State == result.Done || e.State == result.Stopped || e.State == result.Failed
}

// List is every campaign, oldest first.
type List struct {
	Campaigns []Entry `json:"campaigns"`
}

// Bench is the daemon and its bench at one moment.
type Bench struct {
	Version string `json:"version"`
	Kind    string `json:"kind"`
	// Digest stands for the bench: settings, so that a client can tell whether a file describes this bench.
	Digest    string   `json:"settings_sha256"`
	Defaults  Defaults `json:"defaults"`
	FreeBytes int64    `json:"disk_free_bytes"`
	// Revision changes whenever a campaign is added or changes state.
	Revision string `json:"revision"`
	Running  *Entry `json:"running"`
	// Live comes without its Summary, which is large and has a route of its own.
	Live result.Live `json:"live"`
}

// Defaults are what a request gets for the main settings that it leaves out.
type Defaults struct {
	Firmware  string   `json:"firmware"`
	Cycles    int      `json:"cycles"`
	Traces    int      `json:"traces"`
	Defence   string   `json:"defence"`
	Defences  []string `json:"defences"` // all on offer
	Primitive string   `json:"primitive"`
	Direction string   `json:"direction"`
	Target    int      `json:"target_traces"`
	// MaxOverhead is nil for no limit.
	MaxOverhead *float64 `json:"max_overhead"`
}

// AttackSet is the set of a cycle's traces that has the campaign's key and random texts.
const AttackSet = "attack"

// Sets names the sets of traces that can be fetched of a cycle.
func Sets() []string { return []string{AttackSet, "profiling", "tvla"} }

// Files says what can be fetched of a campaign, beside its report and its images.
type Files struct {
	Hardened bool `json:"hardened"`
	// Traces has, for each finished cycle, the sets that were kept.
	Traces [][]string `json:"traces"`
}

// Error is the body of every refusal.
type Error struct {
	Status  int    `json:"-"`
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }
