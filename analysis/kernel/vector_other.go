//go:build !amd64 || purego

package kernel

// This build has no assembly: vectorPart gives it nothing, and the rest is never called.

func vectorPart(int) int { return 0 }

func panelAVX2(_, _, _ *float32, _, _, _, _, _, _ int, _ bool, _ *int32)     {}
func edgePanelAVX2(_, _, _ *float32, _, _, _, _, _, _ int, _ bool, _ *int32) {}
func transposeAVX2(_, _ *float32, _, _ int)                                  {}
func mulAddAVX2(_, _, _, _ []float32)                                        {}
func addScaledAVX2(_, _, _ []float32, _ float32)                             {}
func scaleAVX2(_, _ []float32, _ float32)                                    {}
func expAVX2(_, _ []float32)                                                 {}
func reluAVX2(_, _ []float32)                                                {}
func reluSlopeAVX2(_, _, _ []float32)                                        {}
func seluAVX2(_, _ []float32)                                                {}
func seluSlopeAVX2(_, _, _ []float32)                                        {}
func adamAVX2(_, _, _, _ []float32, _, _, _, _, _ float32)                   {}
func eraseAVX2(_, _, _, _ []float32, _ uint32)                               {}
