package plot

import (
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/leakage"
)

// OnePixel draws where the perturbations fall, the correlation beside that, and how large they are.
func OnePixel(r *leakage.OnePixelResult) []Panel {
	sample := Axis{Label: "sample"}
	places := Panel{Title: "Where the perturbations fall", X: sample, Y: Axis{Label: "perturbations"}}
	correlation := Panel{Title: "Correlation with the class, on held-out traces", X: sample,
		Y: Axis{Label: "correlation"}}
	sizes := Panel{Title: "How large they are", X: Axis{Label: "standard deviations from the sample's mean"},
		Y: Axis{Label: "perturbations"}}
	for _, s := range r.Results {
		first := s.Network == r.Results[0].Network
		k := slices.IndexFunc(sizes.Histograms, func(h Histogram) bool { return h.Name == string(s.Network) })
		if k < 0 {
			k = len(sizes.Histograms)
			sizes.Histograms = append(sizes.Histograms, Histogram{Name: string(s.Network)})
			places.Curves = append(places.Curves, Curve{Name: string(s.Network), Y: make([]float64, r.Samples)})
		}
		sizes.Histograms[k].Values = append(sizes.Histograms[k].Values, s.Amplitudes...)
		floats.Add(places.Curves[k].Y, s.Histogram)
		if first {
			correlation.Curves = append(correlation.Curves, Curve{Y: s.Correlation, Style: Faint})
		}
	}
	return []Panel{places, correlation, sizes}
}
