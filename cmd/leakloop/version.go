package main

import "runtime/debug"

// release is set by the Makefile, through the linker.
var release string //nolint:gochecknoglobals // -ldflags -X can only set a variable

// version names this build, in --version, the metrics and every campaign's record.
func version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
