package attack

import (
	"math"
	"sync"
	"testing"
)

func TestWindowsAreSumsWhateverIsCropped(t *testing.T) {
	b := device{4 * 701, 1, func(*encryption, func(int, byte)) {}}.capture(3, 0, 1)
	b.SamplesPerCycle = 4
	all := traces{Set: b, centre: make([]float32, b.Samples), spares: new(sync.Pool)}
	w, perWidth := newWindows(all), map[int]int{}
	for _, r := range w.runs {
		perWidth[r.width] += r.count
		column := r.first + r.count - 1
		got := newSheet(1, 1)
		err := w.over(all, 0).crop(max(0, column-40), column+1).gather(t.Context(), got, []int{column}, 2)
		want := 0.0
		for _, v := range b.Trace(2)[4*(r.start+(r.count-1)*r.stride):][:4*r.width] {
			want += float64(v)
		}
		if err != nil || math.Abs(float64(got.at(0).values()[0])-want) > 1 {
			t.Fatalf("%+v: got %v, want %g (%v)", r, got.at(0).values(), want, err)
		}
	}
	for width, count := range perWidth {
		if count != (701-width)/max(1, width/4)+1 {
			t.Errorf("%d windows of %d cycles", count, width)
		}
	}
}
