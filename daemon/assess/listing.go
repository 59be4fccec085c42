package assess

import "github.com/leakloop/leakloop/daemon/result"

// code returns the listing, its order in time and its sources, with no leakage marked.
func (b *Build) code() *result.Detail {
	detail := new(result.Detail)
	if b.Image == nil {
		return detail
	}
	for _, entry := range b.Image.Listing(0) {
		site := b.Image.Sites[entry.Site]
		detail.Listing = append(detail.Listing, result.Instruction{
			Function: site.Function, File: site.File, Line: site.Line, Text: entry.Text, Inserted: entry.Inserted,
		})
	}
	for _, source := range b.Image.Sources() {
		detail.Sources = append(detail.Sources, result.Source(source))
	}
	if b.Course != nil {
		for _, slot := range b.Course.Slots {
			detail.Timeline = append(detail.Timeline, result.Step{Sample: slot.Start * b.perCycle(), Instruction: slot.Entry})
		}
	}
	return detail
}

// Detail returns the curves, and the listing shaded by all the evidence so far. It posts the listing too.
func (b *Build) Detail() *result.Detail {
	detail := b.code()
	for _, e := range b.secret {
		if step, ok := b.step(e); ok {
			line := &detail.Listing[step.Entry]
			line.SNR, line.T = max(line.SNR, e.snr), max(line.T, e.t)
		}
	}
	for _, e := range b.public {
		if step, ok := b.step(e); ok {
			if line := &detail.Listing[step.Entry]; line.Public || line.SNR == 0 && line.T == 0 {
				line.T, line.Public = max(line.T, e.t), true
			}
		}
	}
	code := *detail
	b.update(func(image *result.Image) { image.Code, detail.Curves = &code, image.Curves })
	return detail
}
