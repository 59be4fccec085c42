// Nn writes the float32 kernels that networks are built from.
package main

import "github.com/mmcloughlin/avo/build"

func main() {
	build.ConstraintExpr("amd64,!purego")
	panel("panelAVX2", false)
	panel("edgePanelAVX2", true)
	transpose()
	arithmetic()
	activations()
	adam()
	erasure()
	build.Generate()
}
