// Package plot draws curves, thresholds and histograms to PNG, all in one style.
package plot

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/google/renameio/v2"
	gonum "gonum.org/v1/plot"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"
)

// Figure is one picture: panels in rows, under an optional title.
type Figure struct {
	Title   string
	Columns int // 1 if unset
	Panels  []Panel
}

// Panel is one pair of axes. Points that are not finite, or not positive on a logarithmic axis, are left out.
type Panel struct {
	Title      string
	X, Y       Axis
	Curves     []Curve
	Histograms []Histogram
	Levels     []Level // horizontal lines, such as thresholds
	Marks      []Level // vertical lines
}

// Axis fits its data unless Min is below Max.
type Axis struct {
	Label    string
	Log      bool
	Min, Max float64
}

// Curve is a line. Those with a name go in the legend, and a name has one colour throughout a figure.
type Curve struct {
	Name      string
	X, Y      []float64 // X counts from 0 if nil
	Low, High []float64 // an optional band around Y
	Style     Style
	Dots      bool // marks each point
}

// Style is how a curve's line is drawn.
type Style int

// The styles.
const (
	Solid  Style = iota
	Dashed       // for a reference or a bound
	Faint        // grey, for context
	NoLine       // only the points, as rings
)

// Histogram counts values in bins that all the histograms of a panel share.
type Histogram struct {
	Name   string
	Values []float64
}

// Level is a straight line across a panel. The axis widens to show it.
type Level struct {
	Name  string
	Value float64
	Faint bool // grey and dotted, not red and dashed
}

// Save replaces the file at path with the figure.
func (f Figure) Save(path string) error {
	var png bytes.Buffer
	if err := f.WritePNG(&png); err != nil {
		return err
	}
	if err := renameio.WriteFile(path, png.Bytes(), 0o644); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

// Sizes, in points. A figure is 1,600 pixels wide.
const (
	dpi         = 144
	figureWidth = 800
	margin      = 12
	titleHeight = 26
	lineHeight  = 16
)

// WritePNG draws the figure.
func (f Figure) WritePNG(w io.Writer) error {
	if len(f.Panels) == 0 {
		return errors.New("plot: a figure needs a panel")
	}
	columns := max(1, f.Columns)
	rows := (len(f.Panels) + columns - 1) / columns
	height := vg.Length(330)
	if len(f.Panels) > 1 {
		height = 240
	}
	top := vg.Length(margin)
	if f.Title != "" {
		top += titleHeight
	}
	image := vgimg.NewWith(vgimg.UseWH(figureWidth, vg.Length(rows)*height+top), vgimg.UseDPI(dpi))
	canvas := draw.New(image)
	canvas.FillText(heading(14), vg.Point{X: margin, Y: canvas.Max.Y - margin}, f.Title)

	colours := palette{}
	plots, legends := make([][]*gonum.Plot, rows), make([][]entry, len(f.Panels))
	for row := range plots {
		plots[row] = make([]*gonum.Plot, columns)
	}
	width := (figureWidth-margin)/vg.Length(columns) - 3*margin
	for i, panel := range f.Panels {
		p, legend, err := panel.build(colours)
		if err != nil {
			return fmt.Errorf("plot %q: %w", panel.Title, err)
		}
		// A blank title keeps room for the real one and the legend, which are set flush left.
		p.Title.Text, p.Title.Padding = " ", vg.Length(wrap(legend, width))*lineHeight+4
		plots[i/columns][i%columns], legends[i] = p, legend
	}
	tiles := draw.Tiles{Rows: rows, Cols: columns, PadTop: top, PadBottom: margin, PadLeft: margin,
		PadRight: 2 * margin, PadX: 2 * margin, PadY: margin}
	cells := gonum.Align(plots, tiles, canvas)
	for i, panel := range f.Panels {
		p, cell := plots[i/columns][i%columns], cells[i/columns][i%columns]
		p.Draw(cell)
		corner := vg.Point{X: p.DataCanvas(cell).Min.X, Y: cell.Max.Y}
		canvas.FillText(heading(11), corner, panel.Title)
		drawLegend(canvas, corner.Sub(vg.Point{Y: lineHeight}), legends[i])
	}
	_, err := vgimg.PngCanvas{Canvas: image}.WriteTo(w)
	return err
}
