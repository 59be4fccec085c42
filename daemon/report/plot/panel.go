package plot

import (
	"errors"
	"math"
	"slices"

	gonum "gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

func (a Axis) shows(v float64) bool { return math.Abs(v) <= math.MaxFloat64 && (!a.Log || v > 0) }

func (panel Panel) build(colours palette) (*gonum.Plot, []entry, error) {
	p := gonum.New()
	p.BackgroundColor = nil
	gridLine := draw.LineStyle{Color: rgb(gridGrey), Width: 0.5}
	p.Add(&plotter.Grid{Vertical: gridLine, Horizontal: gridLine})
	var legend []entry
	list := func(name string, thumbs ...gonum.Thumbnailer) {
		if name != "" && !slices.ContainsFunc(legend, func(e entry) bool { return e.name == name }) {
			legend = append(legend, entry{name: name, thumbs: thumbs})
		}
	}
	for i, bars := range panel.bars() {
		bars.FillColor = translucent(colours.colour(panel.Histograms[i].Name), 0x99)
		p.Add(bars)
		list(panel.Histograms[i].Name, bars)
	}
	for _, curve := range panel.Curves {
		thumbs, err := panel.addCurve(p, curve, colours)
		if err != nil {
			return nil, nil, err
		}
		list(curve.Name, thumbs...)
	}
	for i, level := range slices.Concat(panel.Levels, panel.Marks) {
		r, axis, limits := rule{level, i >= len(panel.Levels)}, panel.Y, &p.Y
		if r.vertical {
			axis, limits = panel.X, &p.X
		}
		if axis.shows(level.Value) {
			limits.Min, limits.Max = min(limits.Min, level.Value), max(limits.Max, level.Value)
			p.Add(r)
			list(level.Name, r)
		}
	}
	panel.X.apply(&p.X, 0)
	panel.Y.apply(&p.Y, 0.05)
	return p, legend, nil
}

func (panel Panel) addCurve(p *gonum.Plot, curve Curve, colours palette) (thumbs []gonum.Thumbnailer, err error) {
	if curve.X != nil && len(curve.X) != len(curve.Y) || len(curve.Low) != len(curve.High) ||
		curve.Low != nil && len(curve.Low) != len(curve.Y) {
		return nil, errors.New("a curve's slices differ in length")
	}
	points := func(ys []float64) (xys plotter.XYs) {
		for i, y := range ys {
			x := float64(i)
			if curve.X != nil {
				x = curve.X[i]
			}
			if panel.X.shows(x) && panel.Y.shows(y) {
				xys = append(xys, plotter.XY{X: x, Y: y})
			}
		}
		return thin(xys, (len(xys)+pixels-1)/pixels)
	}
	colour := rgb(faint)
	if curve.Style != Faint {
		colour = colours.colour(curve.Name)
	}
	if low, high := points(curve.Low), points(curve.High); len(low) > 0 && len(high) > 0 {
		slices.Reverse(high)
		p.Add(&plotter.Polygon{XYs: []plotter.XYs{append(low, high...)}, Color: translucent(colour, 0x30)})
	}
	xys := points(curve.Y)
	if curve.Style != NoLine {
		line := &plotter.Line{XYs: xys, LineStyle: draw.LineStyle{Color: colour, Width: 1.5}}
		if curve.Style == Dashed {
			line.Dashes = []vg.Length{5, 3}
		}
		thumb := *line
		step := max(1, len(xys))
		if len(xys) > 400 {
			line.Width, step = 0.7, strokePoints
		}
		for first := 0; first < len(xys); first += step {
			piece := *line
			piece.XYs = xys[first:min(len(xys), first+step+1)]
			p.Add(&piece)
		}
		thumbs = append(thumbs, &thumb)
	}
	if curve.Dots || curve.Style == NoLine || len(xys) == 1 {
		dots := &plotter.Scatter{XYs: xys, GlyphStyle: draw.GlyphStyle{Color: colour, Radius: 2.4,
			Shape: draw.CircleGlyph{}}}
		if curve.Style == NoLine {
			dots.Radius, dots.Shape = 3.5, draw.RingGlyph{}
		}
		p.Add(dots)
		thumbs = append(thumbs, dots)
	}
	return thumbs, nil
}

// strokePoints of a long curve are drawn at a time: the rasterizer's time grows with the square of a path's length.
const strokePoints = 16

// pixels is about a figure's width in pixels. More detail than that cannot be seen.
const pixels = 1600

// thin keeps the lowest and highest of every step points, so that no peak is lost.
func thin(xys plotter.XYs, step int) plotter.XYs {
	if step <= 2 {
		return xys
	}
	var kept plotter.XYs
	for group := range slices.Chunk(xys, step) {
		low, high := 0, 0
		for i, point := range group {
			if point.Y < group[low].Y {
				low = i
			}
			if point.Y > group[high].Y {
				high = i
			}
		}
		kept = append(kept, group[min(low, high)], group[max(low, high)])
	}
	return kept
}

// Extend appends values at x = first, first+1 and so on, to a curve that will have
// total of them. It keeps only what a figure can show, so total may be any size.
func (c *Curve) Extend(first int, values []float64, total int) {
	xys := make(plotter.XYs, len(values))
	for i, y := range values {
		xys[i] = plotter.XY{X: float64(first + i), Y: y}
	}
	for _, point := range thin(xys, total/pixels) {
		c.X, c.Y = append(c.X, point.X), append(c.Y, point.Y)
	}
}

// bars bins the panel's histograms.
func (panel Panel) bars() (all []*plotter.Histogram) {
	low, high, most := math.Inf(1), math.Inf(-1), 0
	for _, h := range panel.Histograms {
		for _, v := range h.Values {
			if panel.X.shows(v) {
				low, high = min(low, v), max(high, v)
			}
		}
		most = max(most, len(h.Values))
	}
	if low > high {
		return nil
	}
	bins := min(60, 5+int(math.Sqrt(float64(most))))
	width := (high - low) / float64(bins)
	if width == 0 {
		width = 1
	}
	for _, h := range panel.Histograms {
		bars := &plotter.Histogram{Bins: make([]plotter.HistogramBin, bins), Width: width, LogY: panel.Y.Log}
		bars.LineStyle = draw.LineStyle{Color: rgb(0xffffff), Width: 0.5}
		for i := range bars.Bins {
			bars.Bins[i].Min, bars.Bins[i].Max = low+float64(i)*width, low+float64(i+1)*width
		}
		for _, v := range h.Values {
			if panel.X.shows(v) {
				bars.Bins[min(bins-1, int((v-low)/width))].Weight++
			}
		}
		all = append(all, bars)
	}
	return all
}

// rule draws a Level.
type rule struct {
	Level
	vertical bool
}

func (r rule) style() draw.LineStyle {
	if r.Faint {
		return draw.LineStyle{Color: rgb(0x57606a), Width: 0.9, Dashes: []vg.Length{1, 2}}
	}
	return draw.LineStyle{Color: rgb(alarm), Width: 0.9, Dashes: []vg.Length{5, 3}}
}

// Plot implements gonum's Plotter.
func (r rule) Plot(c draw.Canvas, p *gonum.Plot) {
	toX, toY := p.Transforms(&c)
	if r.vertical {
		if x := toX(r.Value); c.ContainsX(x) {
			c.StrokeLine2(r.style(), x, c.Min.Y, x, c.Max.Y)
		}
	} else if y := toY(r.Value); c.ContainsY(y) {
		c.StrokeLine2(r.style(), c.Min.X, y, c.Max.X, y)
	}
}

// Thumbnail implements gonum's Thumbnailer.
func (r rule) Thumbnail(c *draw.Canvas) {
	c.StrokeLine2(r.style(), c.Min.X, c.Center().Y, c.Max.X, c.Center().Y)
}
