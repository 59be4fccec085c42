package kernel

// The shape of the model that WarpRow aligns a trace to.
const (
	// WarpFeatures is the number of values that describe one frame.
	WarpFeatures = 4
	// WarpSkips is the most reference frames that one step may pass over.
	WarpSkips = 4
	// A reference has WarpPlanes planes with a value for each of its frames. Plane 2f
	// is the weight of feature f, and plane 2f+1 its weight times its mean. Then come
	// the fixed cost of matching the frame and the cost of an extra frame after it.
	WarpPlanes     = 2*WarpFeatures + 2
	WarpMatchPlane = 2 * WarpFeatures
	WarpExtraPlane = 2*WarpFeatures + 1
)

// WarpStep is one frame of the trace being aligned. The assembly relies on the order of its fields.
type WarpStep struct {
	Frame [WarpFeatures]float32
	Extra float32 // cost of calling this frame an extra one
	Skip  float32 // cost of each reference frame passed over
	Limit float32 // most that a mismatch may cost
}

func warpRowGo(dst, previous, reference []float32, stride int, step *WarpStep) {
	for j := range dst {
		var cost float32
		for f, x := range step.Frame {
			d := x*reference[2*f*stride+j] - reference[(2*f+1)*stride+j]
			cost += d * d
		}
		cost = min(cost, step.Limit) + reference[WarpMatchPlane*stride+j]
		best := previous[j]
		for k := 1; k <= WarpSkips; k++ {
			best = min(best+step.Skip, previous[j+k])
		}
		dst[j] = min(best+cost, previous[j+WarpSkips+1]+reference[WarpExtraPlane*stride+j]+step.Extra)
	}
}
